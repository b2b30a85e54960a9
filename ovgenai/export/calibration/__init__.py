"""Quantising with calibration data, and measuring the error that it leaves."""
