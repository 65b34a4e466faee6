"""The papers' figures, and the weights and data that each one needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sceneflow_perception.evaluation.scorecard import Column

THINGS, DRIVING, KITTI_RAW = "things", "driving", "kitti_raw"
KITTI, KITTI_TEST = "kitti2015", "kitti2015/testing"

COLUMNS = {
    column.key: column
    for column in (
        Column("epe2d", "EPE2D", "px"),
        Column("acc1px", "ACC1px", "%", True),
        Column("epe3d", "EPE3D", "m"),
        Column("acc05", "ACC.05", "%", True),
        Column("d1_all", "D1-all", "%"),
        Column("d2_all", "D2-all", "%"),
        Column("fl_all", "Fl-all", "%"),
        Column("sf_all", "SF-all", "%"),
        Column("sf_noc", "SF-noc", "%"),
        Column("sf_occ", "SF-occ", "%"),
    )
}


@dataclass(frozen=True)
class Model:
    """A set of weights, and the run of `sceneflow train` that makes it."""

    folder: str
    recipe: str
    data: tuple[str, ...]
    """The recipe's --data, then any --kitti2015."""
    samples: tuple[int, ...]
    """How many there are to train on, if the data is complete."""
    start: "Model | None" = None
    settings: tuple[str, ...] = ()
    last_stage: str | None = None
    published: str | None = None
    """The name of the authors' checkpoint."""

    @property
    def lineage(self) -> list["Model"]:
        """The runs that lead to it, in their order."""
        return [*(self.start.lineage if self.start else ()), self]


@dataclass(frozen=True)
class Experiment:
    """A row of a paper's table."""

    name: str
    data: str
    model: Model
    figures: Mapping[str, str | None]
    """By metric, with the digits that the paper prints; None where we have no source."""
    flags: tuple[str, ...] = ()
    """Of `sceneflow eval`."""
    folders: Mapping[str, str] = field(default_factory=dict)
    """Its flags that name a folder of the split."""
    ablation: str | None = None

    @property
    def training_data(self) -> list[str]:
        return [name for model in self.model.lineage for name in model.data]

    @property
    def values(self) -> dict[str, float]:
        return {key: float(text) for key, text in self.figures.items() if text}


@dataclass(frozen=True)
class Paper:
    title: str
    experiments: tuple[Experiment, ...]
    """The first is the main result."""
    caveat: str = ""
    """About the published checkpoint."""

    @property
    def ablations(self) -> list[str]:
        return list(dict.fromkeys(each.ablation for each in self.experiments if each.ablation))


def _things(*figures: str) -> dict[str, str | None]:
    return dict(zip(("epe2d", "acc1px", "epe3d", "acc05"), figures, strict=True))


def _kitti(*figures: str) -> dict[str, str | None]:
    return dict(zip(("d1_all", "d2_all", "fl_all", "sf_all", "sf_noc", "sf_occ"), figures, strict=False))


def _variant(ablation: str, name: str, base: Experiment, *settings: str) -> Experiment:
    """`base`, trained from scratch with other settings."""
    folder = f"{base.model.recipe}-{name.replace(' ', '-')}"
    model = replace(base.model, folder=folder, settings=settings, published=None)
    return Experiment(name, base.data, model, dict.fromkeys(base.figures), ablation=ablation)


_THINGS_MODEL = Model("camliflow-things", "camliflow-things", (THINGS,), (19_640,), published="camliflow-things")
_L2_MODEL = replace(_THINGS_MODEL, folder="camliflow-things/l2", last_stage="l2", published=None)
_DRIVING_MODEL = Model("camliflow-driving", "camliflow-driving", (DRIVING, KITTI), (299,), _THINGS_MODEL)
_KITTI_MODEL = Model(
    "camliflow-kitti", "camliflow-kitti", (KITTI,), (160,), _DRIVING_MODEL, published="camliflow-kitti"
)

CAMLIFLOW_THINGS = Experiment("robust loss", THINGS, _THINGS_MODEL, _things("2.20", "87.3", "0.032", "92.6"))
CAMLIFLOW_L2 = Experiment("L2 loss", THINGS, _L2_MODEL, _things("2.18", "84.3", "0.033", "91.4"))
CAMLIFLOW_TEST = Experiment(
    "plain test",
    KITTI_TEST,
    _KITTI_MODEL,
    _kitti("1.81", "3.19", "4.05", "5.62"),
    folders={"--disparity": "disp_ganet"},
)
CAMLIFLOW_RIGID = replace(
    CAMLIFLOW_TEST,
    name="rigid test",
    figures=_kitti("1.81", "2.95", "3.10", "4.43"),
    folders={**CAMLIFLOW_TEST.folders, "--labels": "semantic_ddr"},
)
_CAMLIFLOW_ABLATIONS = (
    _variant("direction", "fusion into image", CAMLIFLOW_L2, "network.fusion_direction=into_image"),
    _variant("direction", "fusion into points", CAMLIFLOW_L2, "network.fusion_direction=into_points"),
    _variant("stages", "no fusion", CAMLIFLOW_L2, "network.fusion_stages="),
    _variant("stages", "no pyramid fusion", CAMLIFLOW_L2, "network.fusion_stages=cost,estimator"),
    _variant("stages", "no cost fusion", CAMLIFLOW_L2, "network.fusion_stages=pyramid,estimator"),
    _variant("stages", "no estimator fusion", CAMLIFLOW_L2, "network.fusion_stages=pyramid,cost"),
    _variant("scaling", "no inverse depth scaling", CAMLIFLOW_L2, "network.inverse_depth_scaling=false"),
)

# 22,040 clips with the paper's list of frames, and 30,063 without.
_RAW_MODEL = Model("raft-msf-kitti", "raft-msf-kitti", (KITTI_RAW, KITTI), (22_040, 30_063), published="raft-msf-kitti")
_TUNED_MODEL = Model("raft-msf-finetune", "raft-msf-finetune", (KITTI_RAW, KITTI), (200,), _RAW_MODEL)

RAFT_MSF_KITTI = Experiment(
    "self-supervised", KITTI, _RAW_MODEL, _kitti("13.95", "16.86", "12.09", "21.96", "21.11", "25.38")
)
_BY_ITERATIONS = {1: "64.07", 2: "47.98", 4: "28.76", 6: "23.90", 8: "22.54", 12: "21.86"}
_SHORT = "epochs=18", "loss.regularise_after=9"  # as in the authors' ablation scripts
_NO_ATTENTION, _NO_REGULARISATION = "network.positional_attention=false", "loss.occlusion_regularisation=false"
_RAFT_MSF_ABLATIONS = (
    *(
        Experiment(f"iterations={n}", KITTI, _RAW_MODEL, {"sf_all": sf}, (f"--iterations={n}",), ablation="iterations")
        for n, sf in _BY_ITERATIONS.items()
    ),
    _variant("components", "all components", RAFT_MSF_KITTI, *_SHORT),
    _variant("components", "no occlusion regularisation", RAFT_MSF_KITTI, *_SHORT, _NO_REGULARISATION),
    _variant("components", "no positional attention", RAFT_MSF_KITTI, *_SHORT, _NO_ATTENTION),
    _variant("components", "temporal fusion alone", RAFT_MSF_KITTI, *_SHORT, _NO_ATTENTION, _NO_REGULARISATION),
    _variant(
        *("components", "no components", RAFT_MSF_KITTI),
        *(*_SHORT, _NO_ATTENTION, _NO_REGULARISATION, "network.temporal_fusion=false"),
    ),
)

PAPERS = {
    "camliflow": Paper(
        "CamLiFlow (arXiv 2111.10502)",
        (CAMLIFLOW_THINGS, CAMLIFLOW_L2, *_CAMLIFLOW_ABLATIONS, CAMLIFLOW_TEST, CAMLIFLOW_RIGID),
    ),
    "raft-msf": Paper(
        "RAFT-MSF++",
        (
            RAFT_MSF_KITTI,
            *_RAFT_MSF_ABLATIONS,
            Experiment("self-supervised test", KITTI_TEST, _RAW_MODEL, {"sf_all": "24.14"}),
            Experiment("fine-tuned test", KITTI_TEST, _TUNED_MODEL, {"sf_all": "14.53"}),
        ),
        "the authors do not say whether their checkpoint was fine-tuned on these scenes' labels; "
        "errors far below the paper's would mean that it was",
    ),
}
