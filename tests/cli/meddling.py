"""Acting in the middle of a deployment."""

import firstping as library


class Meddler(library.Progress):
    """Runs `action` once, when deploy says something that begins with `cue`."""

    def __init__(self, cue, action):
        self.cue, self.action, self.result = cue, action, None

    def say(self, text):
        if self.cue and text.startswith(self.cue):
            self.cue, self.result = None, self.action()
