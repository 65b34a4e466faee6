"""The robot's own body, in the vehicle's frame. It is built under the first camera, so that every rig sees it."""

from sceneflow_perception.simulation.parts import Material, Model, Parts, Shape

BODY = -1  # its instance id


def car(camera_height: float) -> Parts:
    """A glossy bonnet, a roof and an aerial's mast."""
    model, paint, height = Model(), (0.05, 0.1, 0.3), camera_height
    model.add(Shape.ROUNDED, (0.1, 0, height - 0.8), (4.4, 1.8, 0.8), paint, Material.BODYWORK, (1.3, 0.31))
    model.add(Shape.CABIN, (-0.6, 0, height - 0.5), (2.8, 1.6, 0.5), paint, Material.GLAZING)
    model.add(Shape.CYLINDER, (-1.2, 0.4, height + 0.1), (0.05, 0.05, 0.8), 0.1)
    return model.parts().named(BODY)


def robot(camera_height: float) -> Parts:
    """A chassis with a patterned deck, and two masts."""
    model, deck = Model(), 0.8 * camera_height
    model.add(Shape.BOX, (0, 0, 0.55 * deck), (1, 0.5, 0.9 * deck), (0.6, 0.3, 0.03), Material.PATTERN, (0.002, 0.3))
    for side in (-1, 1):
        model.add(Shape.CYLINDER, (-0.45, 0.2 * side, deck + 0.3), (0.03, 0.03, 0.6), 0.1)
    return model.parts().named(BODY)


BODIES = {"car": car, "robot": robot}
