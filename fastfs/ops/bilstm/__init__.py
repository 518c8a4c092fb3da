"""The biLSTM token scorer."""
