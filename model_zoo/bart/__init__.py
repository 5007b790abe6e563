"""Bayesian additive regression trees, sampled by stochtree."""
