"""Serve tagged requests through random faults, and account for every one of them."""
