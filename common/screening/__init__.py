"""Which training clips are left out, and which belong together and so never calibrate each other."""
