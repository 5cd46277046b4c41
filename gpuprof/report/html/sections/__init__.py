"""The parts of a report. Every module here whose name has no leading underscore is one, and has:

    ORDER                   where it stands, lowest first
    TITLE                   its heading, and its name in the navigation bar
    for_profile(overview)   its `Content` for one profile (the data is `overview.recording`), or None
    for_pair(pair)          its `Content` for a baseline and one candidate, or None
    PROFILE_NEEDS           the reductions that `for_profile` uses, so that all are made in one pass over the parts
    PAIR_NEEDS              the same for `for_pair`

All but the first two may be left out. See `Content`, in content.py, for what a section can show.
"""
