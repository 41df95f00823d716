"""Vector results: lines, shapes, their measurements and toolpaths, and their page layout for writers."""
