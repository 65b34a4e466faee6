# The defaults. Copy this file and pass it as params_file:=FILE; launch arguments override it.
/**/lidar_flow:  # in any namespace
  ros__parameters:
    # Which estimator runs; auto takes the best one that this machine can run.
    estimator: "auto"
    # Metres a second over the ground, from which a thing counts as moving.
    moving_speed: 0.5
    # Metres around the sensor that an object must not enter, for its time to collision.
    robot_radius: 0.5
    # The robot's own body, to ignore: x y z of two opposite corners in the LiDAR's frame.
    body_box: ""
    # The most CPU threads that work at a time; 0 is one for each core.
    threads: 0
    # The cloud topics of further LiDARs, separated by spaces. TF places their points in the first one's sweeps.
    other_points: ""
    # Move each sweep to its result's stamp, point by point if they carry times.
    deskew: true
    # The TF frame of the objects, such as odom or base_link; by default the cloud's.
    target_frame: ""
    # A bag or KITTI folder that will be played. It supplies the inputs' topics, static transforms and settings.
    recording: ""
    # Configure and activate at once; false leaves both to a lifecycle manager.
    autostart: true
