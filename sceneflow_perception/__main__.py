import sys

from sceneflow_perception.cli import main

sys.exit(main())
