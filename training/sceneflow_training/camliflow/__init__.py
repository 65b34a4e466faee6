"""CamLiFlow's data sets, augmentation and losses."""
