class Scenery:
    def __init__(self, spec):
        pass

    def calibrate(self, engine, name, caches):
        pass
