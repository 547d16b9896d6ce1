"""The statistics: arrays in, results out. Nothing here touches a file."""
