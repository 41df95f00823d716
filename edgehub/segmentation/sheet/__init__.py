"""Objects photographed on a sheet of paper: perspective rectification and segmentation."""
