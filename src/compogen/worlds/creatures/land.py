"""Creatures of the land."""

from compogen.worlds.creatures.pen import INK, WHITE, Pen

PINK = "#ffa3b3"


def camel(pen: Pen) -> None:
    pen.colour = "#dba55e"
    for x, colour in ((22, "#b8813f"), (52, "#b8813f"), (12, None), (62, None)):
        pen.stroke(f"{x},54 {x},92", 10, 6, colour)
    pen.oval(37, 52, 31, 14)
    pen.oval(22, 38, 11, 18)
    pen.oval(49, 38, 11, 18)
    pen.stroke("60,54 77,48 80,20", 15, 11)
    pen.stroke("81,18 95,22", 15, 11)
    pen.stroke("77,14 74,8", 6, 4)
    pen.stroke("8,48 2,56 1,66", 4)
    pen.eye(85, 17, 4)


def cat(pen: Pen) -> None:
    pen.colour = "#8792a6"
    pen.stroke("56,90 80,88 88,70 82,54 88,42", 11, 9, "#667088")
    pen.blob("38,40 56,54 66,80 58,96 20,96 13,80 22,54")
    pen.oval(38, 31, 25, 19)
    pen.polygon("14,28 14,0 35,14")
    pen.polygon("62,28 62,0 41,14")
    pen.polygon("18,19 18,8 27,14", PINK)
    pen.polygon("58,19 58,8 49,14", PINK)
    pen.oval(38, 72, 11, 18, "#e9edf2")
    pen.eye(28, 29, 5.5)
    pen.eye(48, 29, 5.5)
    with pen.details():
        pen.polygon("34,37 42,37 38,42", PINK)


def deer(pen: Pen) -> None:
    pen.colour = "#b8622d"
    for antler in ("66,28 54,18 50,2", "55,18 41,13", "72,26 82,16 86,2", "82,16 95,12"):
        pen.stroke(antler, 6, 4, "#f2dcae")
    for x, colour in ((27, "#8c461f"), (51, "#8c461f"), (17, None), (61, None)):
        pen.stroke(f"{x},68 {x},98", 9, 5, colour)
    pen.stroke("14,58 7,49", 8, 5, WHITE)
    pen.stroke("24,64 54,64", 24)
    pen.stroke("57,62 68,38", 17, 13)
    pen.stroke("69,35 86,42", 19, 9)
    pen.stroke("63,33 52,31", 8, 4)
    pen.eye(72, 34, 4)
    with pen.details():
        pen.oval(88, 42, 3.5, 3.5, INK)


def elephant(pen: Pen) -> None:
    pen.colour = "#a5b4d1"
    pen.stroke("8,42 2,52 2,64", 4)
    pen.stroke("18,56 18,82", 19, 17)
    pen.stroke("52,56 52,82", 19, 17)
    pen.oval(36, 46, 31, 25)
    pen.oval(70, 34, 20, 19)
    pen.stroke("82,36 89,54 88,70 97,76", 16, 8)
    pen.blob("60,16 44,16 39,34 50,54 62,46", "#7e8db3")
    with pen.details():
        pen.stroke("74,48 75,58 80,63", 6, 3, WHITE)
    pen.eye(76, 30)


def giraffe(pen: Pen) -> None:
    pen.colour = "#f7b733"
    for x, colour in ((31, "#d48f1e"), (49, "#d48f1e"), (22, None), (58, None)):
        pen.stroke(f"{x},68 {x},98", 8, 6, colour)
    pen.stroke("20,60 13,66 12,76", 4, colour="#9c5a22")
    pen.stroke("47,54 56,18", 7, colour="#9c5a22")
    pen.stroke("61,12 58,1", 4, 5, "#9c5a22")
    pen.stroke("67,12 67,1", 4, 5, "#9c5a22")
    pen.stroke("28,65 51,62", 20, 23)
    pen.stroke("53,60 63,18", 17, 11)
    pen.stroke("64,15 81,21", 16, 11)
    pen.eye(67, 14, 4)


def hedgehog(pen: Pen) -> None:
    pen.colour = "#6e4a3a"
    skin = "#f5d3a6"
    pen.stroke("26,72 24,82", 9, colour=skin)
    pen.stroke("60,72 62,82", 9, colour=skin)
    pen.polygon("12,76 0,68 9,61 0,48 13,46 8,31 22,34 23,18 35,28 43,14 50,27 63,18 64,33 78,30 74,44 82,50 66,76")
    pen.polygon("22,66 17,54 28,53 28,41 38,46 45,35 51,46 62,42 60,66", "#8f6549")
    pen.blob("68,47 82,54 98,63 98,63 84,74 64,76 59,60", skin)
    pen.eye(76, 59)
    with pen.details():
        pen.oval(97, 63, 4, 4, INK)


def mouse(pen: Pen) -> None:
    pen.colour = "#c9c2c4"
    pen.stroke("24,74 6,64 5,44 17,32 12,18", 6, 4, PINK)
    pen.oval(42, 67, 25, 18)
    pen.oval(77, 33, 12, 13, "#a39a9f")
    pen.blob("56,50 74,45 98,63 98,63 76,74 58,70")
    pen.oval(55, 36, 16, 16)
    pen.oval(55, 37, 10, 10, PINK)
    pen.oval(36, 85, 9, 4, PINK)
    pen.oval(60, 82, 7, 4, PINK)
    pen.eye(77, 57)
    with pen.details():
        pen.oval(97, 63, 4, 4, "#f2668b")


def pig(pen: Pen) -> None:
    pen.colour = "#ffb3ad"
    pen.stroke("12,44 3,40 2,31 8,31 7,37", 4, colour="#f2858a")
    for x, colour in ((35, "#f2858a"), (58, "#f2858a"), (23, None), (69, None)):
        pen.stroke(f"{x},62 {x},81", 12, 9, colour)
    pen.oval(49, 50, 40, 25)
    pen.polygon("62,34 68,14 81,35", "#f2858a")
    pen.stroke("84,52 93,52", 17)
    with pen.details():
        pen.oval(97, 52, 4.5, 9, "#f26d80")
    pen.eye(77, 44)
    pen.mouth("74,59 79,62 85,61")


def rabbit(pen: Pen) -> None:
    pen.colour = "#f7f4f0"
    pen.oval(17, 80, 9, 9, "#ded6d6")
    pen.blob("60,42 63,18 72,1 77,14 71,42", "#ded6d6")
    pen.blob("55,44 43,22 43,1 55,10 65,40")
    pen.stroke("57,36 48,12", 4, 5, PINK)
    pen.oval(46, 77, 26, 21)
    pen.oval(66, 50, 18, 15)
    pen.stroke("64,70 68,94", 13, 10)
    pen.stroke("34,95 55,95", 9, colour="#ded6d6")
    pen.eye(70, 47, 5)
    with pen.details():
        pen.oval(83, 52, 3.5, 3, "#f2668b")


def snail(pen: Pen) -> None:
    pen.colour = "#c2477f"
    skin = "#ecd68c"
    pen.stroke("2,85 40,82 74,80 85,66 85,50", 6, 19, skin)
    pen.stroke("82,46 76,24", 5, colour=skin)
    pen.stroke("89,46 95,24", 5, colour=skin)
    pen.oval(40, 50, 30, 30)
    pen.stroke("58,72 61,46 42,30 22,42 24,62 42,66 49,52 38,47", 5, 4, "#f59ac0")
    pen.eye(76, 22, 5.5)
    pen.eye(95, 22, 5.5)
    pen.mouth("82,55 87,58 92,55")


def snake(pen: Pen) -> None:
    pen.colour = "#a8d926"
    pen.stroke("3,80 16,92 56,92 80,83 72,66 34,62 20,46 32,30 48,20", 6, 18)
    pen.oval(60, 17, 19, 13)
    with pen.details():
        pen.stroke("79,20 90,22 96,17", 3.5, colour="#eb2f35")
        pen.stroke("90,22 95,28", 3.5, colour="#eb2f35")
    pen.eye(62, 13, 5.5)


def spider(pen: Pen) -> None:
    pen.colour = "#4d3b52"
    legs = ("42,44 26,22 26,22 30,3", "40,48 14,36 14,36 3,20", "40,54 14,58 14,58 2,74", "42,60 26,74 26,74 25,96")
    with pen.mirrored():
        for leg in legs:
            pen.stroke(leg, 7, 4.5, "#7a5c78")
        pen.eye(44, 62, 5)
    pen.oval(50, 40, 19, 21)
    pen.oval(50, 63, 15, 13)
    pen.polygon("43,28 57,28 50,37 57,46 43,46 50,37", "#ff5340")


def squirrel(pen: Pen) -> None:
    pen.colour = "#d9531e"
    pen.blob("48,94 20,84 16,58 20,38 12,36 2,30 8,10 30,3 48,18 47,44 42,66", "#f28b45")
    pen.oval(60, 75, 19, 21)
    pen.stroke("62,68 70,46", 24, 18)
    pen.stroke("72,38 88,43", 24, 12)
    pen.polygon("62,34 63,13 75,29")
    pen.oval(73, 74, 7, 14, "#ffe2b8")
    pen.stroke("70,60 87,64", 8, 7)
    pen.stroke("56,94 82,94", 8)
    pen.eye(77, 37)
    with pen.details():
        pen.oval(93, 43, 3, 3, INK)


CREATURES = (camel, cat, deer, elephant, giraffe, hedgehog, mouse, pig, rabbit, snail, snake, spider, squirrel)
