"""Creatures of the water."""

from compogen.worlds.creatures.pen import Pen


def crab(pen: Pen) -> None:
    pen.colour = "#e8452f"
    with pen.mirrored():
        for leg in ("30,60 12,60 3,70", "30,66 17,73 12,85", "36,72 28,80 28,89"):
            pen.stroke(leg, 7, 4, "#c4321f")
        pen.stroke("32,54 18,46 14,34", 8, colour="#c4321f")
        pen.blob("15,40 2,30 3,15 11,7 11,7 16,23 16,23 25,9 25,9 30,22 26,35")
        pen.stroke("42,48 41,37", 5)
        pen.eye(41, 35, 6)
    pen.oval(50, 60, 28, 18)
    pen.mouth("42,60 50,65 58,60")


def fish(pen: Pen) -> None:
    pen.colour = "#ff9420"
    pen.blob("34,50 2,24 2,24 10,50 2,76 2,76", "#f2601a")
    pen.blob("40,34 42,14 42,14 62,17 74,32", "#f2601a")
    pen.blob("48,68 48,84 48,84 68,70", "#f2601a")
    pen.blob("22,50 42,31 68,26 90,37 99,51 88,66 66,74 42,68")
    pen.blob("66,54 48,48 51,62", "#ffd05a")
    pen.eye(80, 44, 6)
    pen.mouth("86,58 91,59 95,56")


def frog(pen: Pen) -> None:
    pen.colour = "#66c93c"
    with pen.mirrored():
        pen.blob("34,80 12,76 2,54 12,46 30,60", "#45a52c")
        pen.stroke("24,80 14,86 2,87", 9, 6, "#45a52c")
        pen.oval(32, 21, 12, 12)
        pen.eye(32, 20, 7.5)
    pen.oval(50, 62, 23, 22)
    pen.oval(50, 37, 30, 17)
    pen.oval(50, 68, 13, 14, "#e3f29a")
    with pen.mirrored():
        pen.stroke("33,62 35,76 37,88", 9, 7)
        pen.oval(36, 89, 8, 4)
    pen.mouth("32,38 50,46 68,38")


def jellyfish(pen: Pen) -> None:
    pen.colour = "#f59ae0"
    for arm in (
        "26,44 21,60 27,74 21,90",
        "42,44 39,64 45,80 39,97",
        "58,44 56,64 62,80 57,97",
        "74,44 73,60 80,74 76,90",
    ):
        pen.stroke(arm, 8, 4, "#d66fd0")
    pen.blob("10,42 18,15 50,1 82,15 90,42 50,44")
    for x in (19, 34.5, 50, 65.5, 81):
        pen.oval(x, 43, 9, 6, "#ffc9f2")
    with pen.mirrored():
        pen.eye(37, 23, 5.5)
    pen.mouth("45,30 50,33 55,30")


def octopus(pen: Pen) -> None:
    pen.colour = "#9349d6"
    with pen.mirrored():
        pen.stroke("38,50 22,60 7,56 4,42", 13, 5)
        pen.stroke("40,54 30,73 15,82 5,76", 13, 5, "#7a35bd")
        pen.stroke("46,54 43,78 36,93 26,94", 13, 5)
        pen.eye(40, 36, 6.5)
    pen.oval(50, 30, 25, 27)
    pen.mouth("44,48 50,51 56,48")


def ray(pen: Pen) -> None:
    pen.colour = "#3aa6a0"
    pen.stroke("50,58 50,78 58,92 72,96", 10, 4, "#27807f")
    pen.blob("50,5 66,15 82,27 100,42 100,42 72,50 50,68 28,50 0,42 0,42 18,27 34,15")
    pen.oval(50, 36, 11, 24, "#62c7bb")
    with pen.mirrored():
        pen.eye(41, 22, 5)


def seahorse(pen: Pen) -> None:
    pen.colour = "#ffd12e"
    pen.polygon("54,44 78,36 82,50 78,64 54,58", "#f58a2a")
    pen.polygon("40,10 43,0 51,7 60,1 61,11 71,11 66,20 73,26 58,32", "#f58a2a")
    pen.stroke("50,56 58,74 57,91 43,97 33,88 41,80", 20, 5)
    pen.stroke("53,20 54,34 46,50", 20, 26)
    pen.oval(45, 52, 17, 16)
    pen.oval(48, 18, 15, 12)
    pen.stroke("42,20 18,27", 11, 9)
    pen.blob("36,41 29,52 37,65 42,53", "#fff0a6")
    pen.eye(46, 17, 5)


def starfish(pen: Pen) -> None:
    pen.colour = "#ff6f7d"
    for tip in ("50,4", "95,37", "78,91", "22,91", "5,37"):
        pen.stroke(f"50,52 {tip}", 36, 9)
        pen.stroke(f"50,52 {tip}", 14, 1, "#ffa59c")
    pen.oval(50, 52, 18, 18)
    with pen.mirrored():
        pen.eye(42, 48, 5.5)
    pen.mouth("44,59 50,62 56,59")


def turtle(pen: Pen) -> None:
    pen.colour = "#23804a"
    skin = "#a5d46a"
    pen.stroke("26,62 22,78", 14, colour=skin)
    pen.stroke("60,62 64,78", 14, colour=skin)
    pen.stroke("14,62 1,66", 9, 3, skin)
    pen.stroke("68,60 82,54 86,44", 14, colour=skin)
    pen.oval(88, 41, 12, 10, skin)
    pen.blob("9,62 17,36 42,22 67,36 75,62 42,64")
    pen.blob("30,42 42,32 54,42 50,54 34,54", "#3da35d")
    pen.stroke("10,63 42,66 74,63", 8, colour="#d9b95b")
    pen.eye(89, 39)


def whale(pen: Pen) -> None:
    pen.colour = "#2f6fdc"
    with pen.details():
        pen.stroke("28,38 26,22 15,17", 4, 6, "#aee6ff")
        pen.stroke("28,38 31,22 42,17", 4, 6, "#aee6ff")
    pen.blob("1,62 8,44 30,38 54,47 70,58 79,50 80,36 88,36 89,58 74,79 42,87 12,82")
    pen.blob("84,42 70,35 65,20 65,20 78,23 84,31 84,31 90,23 102,20 102,20 98,35")
    pen.blob("3,70 3,70 30,73 58,83 58,83 38,87 13,82", "#d3ecff")
    pen.blob("38,70 52,70 56,90 44,84", "#2253b0")
    pen.eye(24, 59, 5)


CREATURES = (crab, fish, frog, jellyfish, octopus, ray, seahorse, starfish, turtle, whale)
