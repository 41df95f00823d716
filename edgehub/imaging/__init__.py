"""Array operations on images: conversion, intensity normalisation, sampling, morphology and analysis."""
