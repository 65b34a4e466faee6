# The defaults. Copy this file and pass it as params_file:=FILE; launch arguments override it.
/**/camlidar_flow:  # in any namespace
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
    # CamLiFlow scales larger images down to this area; 0 chooses.
    max_pixels: 0
    # The LiDAR's points that a result holds: the whole sweep, or those in the first camera's view.
    coverage: "sweep"
    # Metres a second over the ground, from which a thing counts as moving.
    moving_speed: 0.5
    # Metres around the sensor that an object must not enter, for its time to collision.
    robot_radius: 0.5
    # Check the cameras' calibration while running, and correct small errors of rotation and clock, but not TF.
    auto_calibrate: true
    # The robot's own body, to ignore: x y z of two opposite corners in the LiDAR's frame.
    body_box: ""
    # An image that is white where the first camera sees the robot's own body.
    body_mask: ""
    # The most CPU threads that work at a time; 0 is one for each core.
    threads: 0
    # From the LiDAR to the camera's optical frame: a 4x4 matrix, row-major, or x y z qx qy qz qw. Overrides TF.
    lidar_to_camera: ""
    # The image topics of further cameras, separated by spaces. Each has its camera_info beside it, and is in TF.
    other_images: ""
    # The cloud topics of further LiDARs, separated by spaces. TF places their points in the first one's sweeps.
    other_points: ""
    # A file of camera_calibration, Kalibr, Autoware, direct_visual_lidar_calibration or KITTI. It overrides CameraInfo and TF.
    calibration: ""
    # Whether to undistort the images; auto does, unless their topic or their origin says that they are rectified.
    rectify: "auto"
    # Seconds added to LiDAR stamps.
    time_offset: 0.0
    # Most seconds between the first camera's image and its sweep, or the time at which the LiDAR faced its way. Unless lowered, it is at least 0.6 of a sweep's period.
    max_stamp_gap: 0.06
    # Seconds that one sensor's messages may lag the other's without a warning about their clocks.
    max_delay: 0.25
    # Move each sweep to its result's stamp, point by point if they carry times.
    deskew: true
    # The TF frame of the objects, such as odom or base_link; by default the cloud's.
    target_frame: ""
    # The flow that gets full colour, as a share of the image's width.
    color_scale: 0.04
    # How images and sweeps are paired: by nearest stamp, or by message_filters' approximate or exact policy.
    sync: "nearest"
    # A bag or KITTI folder that will be played. It supplies the inputs' topics, static transforms and settings.
    recording: ""
    # Configure and activate at once; false leaves both to a lifecycle manager.
    autostart: true
