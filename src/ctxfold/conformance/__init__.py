"""Offline scenarios that show what each strategy carries across a full window, and what not."""
