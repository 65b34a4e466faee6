# The defaults. Copy this file and pass it as params_file:=FILE; launch arguments override it.
/**/mono_flow:  # in any namespace
  ros__parameters:
    # Which estimator runs; auto takes the best one that this machine can run.
    estimator: "auto"
    # A network's weight file, or the name of installed weights.
    weights: ""
    # Where a network runs: auto, cpu, cuda or cuda:N.
    device: "auto"
    # Lower ones save time on small computers: fewer pixels, points and iterations.
    quality: "high"
    # Find the ego-motion and make the static part of a network's flow rigid.
    refine: true
    # How a network runs on a GPU: plain torch, or fast kernels and graphs in half precision or in float32.
    gpu_path: "plain"
    # Metres from the ground to the camera, for scale; 0 if unknown.
    camera_height: 0.0
    # Pixels between the points of the published cloud; 0 chooses.
    stride: 0
    # Refinement iterations of raft-msf; 0 leaves them to quality.
    iterations: 0
    # Average raft-msf with a second pass on the mirrored images.
    mirror: false
    # Without camera_height or odometry, take raft-msf's own scale. It holds for a rig like KITTI's only.
    learned_scale: false
    # Metres a second over the ground, from which a thing counts as moving.
    moving_speed: 0.5
    # Metres around the sensor that an object must not enter, for its time to collision.
    robot_radius: 0.5
    # Check the cameras' calibration while running, and correct small errors of rotation and clock, but not TF.
    auto_calibrate: true
    # An image that is white where the first camera sees the robot's own body.
    body_mask: ""
    # The most CPU threads that work at a time; 0 is one for each core.
    threads: 0
    # A file of camera_calibration, Kalibr, Autoware, direct_visual_lidar_calibration or KITTI. It overrides CameraInfo and TF.
    calibration: ""
    # Whether to undistort the images; auto does, unless their topic or their origin says that they are rectified.
    rectify: "auto"
    # The TF frame of the objects, such as odom or base_link; by default the cloud's.
    target_frame: ""
    # The flow that gets full colour, as a share of the image's width.
    color_scale: 0.04
    # A bag or KITTI folder that will be played. It supplies the inputs' topics, static transforms and settings.
    recording: ""
    # Configure and activate at once; false leaves both to a lifecycle manager.
    autostart: true
