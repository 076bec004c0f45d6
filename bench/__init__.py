"""Measure Towline beside what a user could rig up instead, on loopback with files in memory."""
