"""RAFT-MSF++'s data sets, augmentation and losses."""
