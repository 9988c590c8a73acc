"""Keeps every response, corrects what was kept, and computes the estimates anew from it."""
