import edgehub

# Commands for a pen plotter or a mill. For a laser, the first two might be "M5" and "M4 S500".
TOOL_UP, TOOL_DOWN, FEED_RATE = "G0 Z2", "G1 Z0 F300", "F1500"
MIN_ARC_LENGTH_MM = 0.01  # an arc whose endpoints round to the same point would become a full circle


def write(drawing: edgehub.Drawing) -> str:
    commands = ["G21 G90 G17", TOOL_UP]  # millimetres, absolute, arcs in the XY plane
    for line in drawing.lines:
        toolpath = line.toolpath
        commands += [
            "G0 X{:.4f} Y{:.4f}".format(*toolpath[0].start),
            TOOL_DOWN,
            FEED_RATE,
            *map(format_move, toolpath),
            TOOL_UP,
        ]
    return "\n".join([*commands, "M2", ""])


def format_move(segment: edgehub.Straight | edgehub.Arc) -> str:
    endpoint = "X{:.4f} Y{:.4f}".format(*segment.end)
    if isinstance(segment, edgehub.Straight) or abs(segment.sweep) * segment.radius < MIN_ARC_LENGTH_MM:
        return f"G1 {endpoint}"
    (x, y), (centre_x, centre_y) = segment.start, segment.centre
    return f"{'G3' if segment.sweep > 0 else 'G2'} {endpoint} I{centre_x - x:.4f} J{centre_y - y:.4f}"
