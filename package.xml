<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>sceneflow_perception</name>
  <version>0.1.0</version>
  <description>Optical flow and scene flow from a camera, with or without a LiDAR</description>
  <maintainer email="maintainers@users.noreply.sceneflowperception.example">sceneflow_perception maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>rclpy</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
