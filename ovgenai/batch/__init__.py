"""Offline batch jobs: many requests from a file or a folder, into a file from which a later run resumes."""
