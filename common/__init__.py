"""What every system shares: clips, audio, features, training, calibration, score files and metrics."""
