"""Creatures with wings."""

from compogen.worlds.creatures.pen import WHITE, Pen

BEAK = "#ff9a1f"


def bat(pen: Pen) -> None:
    pen.colour = "#6a559c"
    with pen.mirrored():
        pen.blob("44,46 30,38 20,22 20,22 6,36 0,62 0,62 11,55 19,66 19,66 29,59 37,70 37,70 46,62")
        pen.stroke("20,25 19,62", 2.5, colour="#493a75")
        pen.polygon("39,40 37,20 50,33", "#8a72c2")
        pen.stroke("46,68 44,78", 5, 4, "#8a72c2")
        pen.eye(45, 41, 4)
    pen.oval(50, 58, 11, 15, "#8a72c2")
    pen.oval(50, 41, 13, 11, "#8a72c2")


def butterfly(pen: Pen) -> None:
    pen.colour = "#41b6ff"
    with pen.mirrored():
        pen.blob("47,54 26,56 14,74 22,91 38,84", "#7d7bf5")
        pen.blob("47,48 32,20 8,9 1,24 12,47 30,54")
        pen.blob("42,46 28,27 13,21 19,40", "#b9ecff")
        pen.stroke("48,28 44,16 38,9", 3, 4, "#3b3263")
    with pen.details():
        pen.stroke("50,36 50,76", 11, 6, "#3b3263")
        pen.oval(50, 31, 8, 8, "#3b3263")
    with pen.mirrored():
        pen.eye(46, 30, 3.2)


def dragonfly(pen: Pen) -> None:
    pen.colour = "#c4f5ec"
    with pen.mirrored():
        pen.blob("48,29 28,14 5,10 2,19 24,29")
        pen.blob("48,35 26,37 8,46 13,54 32,48", "#8fe0dc")
    pen.stroke("50,26 50,97", 15, 7, "#d92662")
    pen.oval(50, 14, 11, 10, "#d92662")
    with pen.mirrored():
        pen.eye(44, 11, 5)


def duck(pen: Pen) -> None:
    pen.colour = "#ffe44d"
    pen.blob("2,44 2,44 24,54 54,48 80,54 88,72 72,90 36,92 12,76")
    pen.oval(64, 29, 20, 20)
    pen.blob("24,63 24,63 50,60 62,70 50,80 34,76", "#f2bb26")
    with pen.details():
        pen.blob("80,28 100,30 96,39 80,40", "#ff7a1f")
    pen.eye(68, 24, 5.5)


def flamingo(pen: Pen) -> None:
    pen.colour = "#ff8fb5"
    pen.stroke("42,60 42,98", 5.5, colour="#e8568a")
    pen.stroke("42,98 52,98", 5, colour="#e8568a")
    pen.stroke("36,62 22,77 22,77 50,80", 5, colour="#e8568a")
    pen.blob("10,58 10,58 22,42 42,36 62,44 58,60 38,66")
    pen.stroke("56,52 68,42 58,24 58,9 69,7", 12, 9)
    pen.oval(69, 9, 9, 8)
    pen.blob("20,54 20,54 38,43 52,49 40,58", "#f2669c")
    with pen.details():
        pen.stroke("77,10 84,15 85,24", 8, 3, "#ffe9d6")
    pen.eye(69, 8, 3.8)


def owl(pen: Pen) -> None:
    pen.colour = "#9a6238"
    pen.oval(50, 60, 32, 35)
    pen.oval(50, 33, 33, 23)
    pen.oval(50, 72, 19, 20, "#ebc78f")
    with pen.mirrored():
        pen.polygon("18,30 12,1 42,14")
        pen.blob("20,48 13,66 22,88 22,88 31,68", "#6e4226")
        with pen.details():
            pen.oval(35, 33, 14, 14, "#ffd964")
            pen.oval(39, 95, 7, 4, BEAK)
        pen.eye(36, 33, 9.5)
    with pen.details():
        pen.polygon("44,42 56,42 50,55", BEAK)


def peacock(pen: Pen) -> None:
    pen.colour = "#12a06e"
    with pen.mirrored():
        for tip in ("11,62", "15,41", "29,25", "50,19"):
            pen.stroke(f"50,66 {tip}", 12, 23)
        for tip in ("13,62", "17,42", "30,27", "50,21"):
            pen.stroke(f"50,66 {tip}", 1, 7, "#9be06a")
        pen.stroke("46,78 44,91", 4.5, colour=BEAK)
    with pen.details():
        pen.oval(50, 69, 12, 14, "#2447d1")
        pen.stroke("50,64 50,44", 11, colour="#2447d1")
        pen.oval(50, 42, 9, 8, "#2447d1")
        pen.polygon("46,45 54,45 50,53", BEAK)
    with pen.mirrored():
        pen.eye(46, 41, 3.2)


def penguin(pen: Pen) -> None:
    pen.colour = "#34405e"
    pen.blob("50,1 67,10 72,38 76,72 66,93 34,93 24,72 28,38 33,10")
    pen.oval(50, 64, 18, 27, WHITE)
    with pen.mirrored():
        pen.stroke("31,40 18,54 10,68", 13, 6)
        pen.oval(42, 23, 9, 11, WHITE)
        pen.eye(42, 21, 5)
        with pen.details():
            pen.oval(36, 95, 11, 5, BEAK)
    with pen.details():
        pen.polygon("42,29 58,29 50,39", BEAK)


def rooster(pen: Pen) -> None:
    pen.colour = "#fbf3e2"
    for feather, colour in (
        ("34,56 24,24 8,18", "#1d7d74"),
        ("32,58 16,38 3,40", "#26a08c"),
        ("32,62 14,55 5,62", "#1d7d74"),
    ):
        pen.stroke(feather, 15, 7, colour)
    pen.stroke("46,76 44,97 44,97 52,97", 5, colour=BEAK)
    pen.stroke("60,76 62,97 62,97 70,97", 5, colour=BEAK)
    with pen.details():
        for x, y in ((64, 10), (72, 6), (80, 9), (83, 36)):
            pen.oval(x, y, 5, 6.5, "#eb2f35")
        pen.polygon("83,19 98,25 83,30", BEAK)
    pen.blob("26,52 48,48 60,34 63,17 76,13 85,22 82,42 82,62 66,79 42,79")
    pen.blob("38,57 38,57 60,53 68,62 54,71", "#e3a857")
    pen.eye(75, 22)


CREATURES = (bat, butterfly, dragonfly, duck, flamingo, owl, peacock, penguin, rooster)
