"""The drawings of the creatures: of the land, of the water, and with wings."""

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
    pen.details.polygon("34,37 42,37 38,42", PINK)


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
    pen.details.oval(88, 42, 3.5, 3.5, INK)


def elephant(pen: Pen) -> None:
    pen.colour = "#a5b4d1"
    pen.stroke("8,42 2,52 2,64", 4)
    pen.stroke("18,56 18,82", 19, 17)
    pen.stroke("52,56 52,82", 19, 17)
    pen.oval(36, 46, 31, 25)
    pen.oval(70, 34, 20, 19)
    pen.stroke("82,36 89,54 88,70 97,76", 16, 8)
    pen.blob("60,16 44,16 39,34 50,54 62,46", "#7e8db3")
    pen.details.stroke("74,48 75,58 80,63", 6, 3, WHITE)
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
    pen.details.oval(97, 63, 4, 4, INK)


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
    pen.details.oval(97, 63, 4, 4, "#f2668b")


def pig(pen: Pen) -> None:
    pen.colour = "#ffb3ad"
    pen.stroke("12,44 3,40 2,31 8,31 7,37", 4, colour="#f2858a")
    for x, colour in ((35, "#f2858a"), (58, "#f2858a"), (23, None), (69, None)):
        pen.stroke(f"{x},62 {x},81", 12, 9, colour)
    pen.oval(49, 50, 40, 25)
    pen.polygon("62,34 68,14 81,35", "#f2858a")
    pen.stroke("84,52 93,52", 17)
    pen.details.oval(97, 52, 4.5, 9, "#f26d80")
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
    pen.details.oval(83, 52, 3.5, 3, "#f2668b")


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
    pen.details.stroke("79,20 90,22 96,17", 3.5, colour="#eb2f35")
    pen.details.stroke("90,22 95,28", 3.5, colour="#eb2f35")
    pen.eye(62, 13, 5.5)


def spider(pen: Pen) -> None:
    pen.colour = "#4d3b52"
    legs = ("42,44 26,22 26,22 30,3", "40,48 14,36 14,36 3,20", "40,54 14,58 14,58 2,74", "42,60 26,74 26,74 25,96")
    for leg in legs:
        pen.mirrored.stroke(leg, 7, 4.5, "#7a5c78")
    pen.mirrored.eye(44, 62, 5)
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
    pen.details.oval(93, 43, 3, 3, INK)


LAND = (camel, cat, deer, elephant, giraffe, hedgehog, mouse, pig, rabbit, snail, snake, spider, squirrel)


def crab(pen: Pen) -> None:
    pen.colour = "#e8452f"
    for leg in ("30,60 12,60 3,70", "30,66 17,73 12,85", "36,72 28,80 28,89"):
        pen.mirrored.stroke(leg, 7, 4, "#c4321f")
    pen.mirrored.stroke("32,54 18,46 14,34", 8, colour="#c4321f")
    pen.mirrored.blob("15,40 2,30 3,15 11,7 11,7 16,23 16,23 25,9 25,9 30,22 26,35")
    pen.mirrored.stroke("42,48 41,37", 5)
    pen.mirrored.eye(41, 35, 6)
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
    pen.mirrored.blob("34,80 12,76 2,54 12,46 30,60", "#45a52c")
    pen.mirrored.stroke("24,80 14,86 2,87", 9, 6, "#45a52c")
    pen.mirrored.oval(32, 21, 12, 12)
    pen.mirrored.eye(32, 20, 7.5)
    pen.oval(50, 62, 23, 22)
    pen.oval(50, 37, 30, 17)
    pen.oval(50, 68, 13, 14, "#e3f29a")
    pen.mirrored.stroke("33,62 35,76 37,88", 9, 7)
    pen.mirrored.oval(36, 89, 8, 4)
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
    pen.mirrored.eye(37, 23, 5.5)
    pen.mouth("45,30 50,33 55,30")


def octopus(pen: Pen) -> None:
    pen.colour = "#9349d6"
    pen.mirrored.stroke("38,50 22,60 7,56 4,42", 13, 5)
    pen.mirrored.stroke("40,54 30,73 15,82 5,76", 13, 5, "#7a35bd")
    pen.mirrored.stroke("46,54 43,78 36,93 26,94", 13, 5)
    pen.mirrored.eye(40, 36, 6.5)
    pen.oval(50, 30, 25, 27)
    pen.mouth("44,48 50,51 56,48")


def ray(pen: Pen) -> None:
    pen.colour = "#3aa6a0"
    pen.stroke("50,58 50,78 58,92 72,96", 10, 4, "#27807f")
    pen.blob("50,5 66,15 82,27 100,42 100,42 72,50 50,68 28,50 0,42 0,42 18,27 34,15")
    pen.oval(50, 36, 11, 24, "#62c7bb")
    pen.mirrored.eye(41, 22, 5)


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
    pen.mirrored.eye(42, 48, 5.5)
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
    pen.details.stroke("28,38 26,22 15,17", 4, 6, "#aee6ff")
    pen.details.stroke("28,38 31,22 42,17", 4, 6, "#aee6ff")
    pen.blob("1,62 8,44 30,38 54,47 70,58 79,50 80,36 88,36 89,58 74,79 42,87 12,82")
    pen.blob("84,42 70,35 65,20 65,20 78,23 84,31 84,31 90,23 102,20 102,20 98,35")
    pen.blob("3,70 3,70 30,73 58,83 58,83 38,87 13,82", "#d3ecff")
    pen.blob("38,70 52,70 56,90 44,84", "#2253b0")
    pen.eye(24, 59, 5)


WATER = (crab, fish, frog, jellyfish, octopus, ray, seahorse, starfish, turtle, whale)


BEAK = "#ff9a1f"


def bat(pen: Pen) -> None:
    pen.colour = "#6a559c"
    pen.mirrored.blob("44,46 30,38 20,22 20,22 6,36 0,62 0,62 11,55 19,66 19,66 29,59 37,70 37,70 46,62")
    pen.mirrored.stroke("20,25 19,62", 2.5, colour="#493a75")
    pen.mirrored.polygon("39,40 37,20 50,33", "#8a72c2")
    pen.mirrored.stroke("46,68 44,78", 5, 4, "#8a72c2")
    pen.mirrored.eye(45, 41, 4)
    pen.oval(50, 58, 11, 15, "#8a72c2")
    pen.oval(50, 41, 13, 11, "#8a72c2")


def butterfly(pen: Pen) -> None:
    pen.colour = "#41b6ff"
    pen.mirrored.blob("47,54 26,56 14,74 22,91 38,84", "#7d7bf5")
    pen.mirrored.blob("47,48 32,20 8,9 1,24 12,47 30,54")
    pen.mirrored.blob("42,46 28,27 13,21 19,40", "#b9ecff")
    pen.mirrored.stroke("48,28 44,16 38,9", 3, 4, "#3b3263")
    pen.details.stroke("50,36 50,76", 11, 6, "#3b3263")
    pen.details.oval(50, 31, 8, 8, "#3b3263")
    pen.mirrored.eye(46, 30, 3.2)


def dragonfly(pen: Pen) -> None:
    pen.colour = "#c4f5ec"
    pen.mirrored.blob("48,29 28,14 5,10 2,19 24,29")
    pen.mirrored.blob("48,35 26,37 8,46 13,54 32,48", "#8fe0dc")
    pen.stroke("50,26 50,97", 15, 7, "#d92662")
    pen.oval(50, 14, 11, 10, "#d92662")
    pen.mirrored.eye(44, 11, 5)


def duck(pen: Pen) -> None:
    pen.colour = "#ffe44d"
    pen.blob("2,44 2,44 24,54 54,48 80,54 88,72 72,90 36,92 12,76")
    pen.oval(64, 29, 20, 20)
    pen.blob("24,63 24,63 50,60 62,70 50,80 34,76", "#f2bb26")
    pen.details.blob("80,28 100,30 96,39 80,40", "#ff7a1f")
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
    pen.details.stroke("77,10 84,15 85,24", 8, 3, "#ffe9d6")
    pen.eye(69, 8, 3.8)


def owl(pen: Pen) -> None:
    pen.colour = "#9a6238"
    pen.oval(50, 60, 32, 35)
    pen.oval(50, 33, 33, 23)
    pen.oval(50, 72, 19, 20, "#ebc78f")
    pen.mirrored.polygon("18,30 12,1 42,14")
    pen.mirrored.blob("20,48 13,66 22,88 22,88 31,68", "#6e4226")
    pen.mirrored.details.oval(35, 33, 14, 14, "#ffd964")
    pen.mirrored.details.oval(39, 95, 7, 4, BEAK)
    pen.mirrored.eye(36, 33, 9.5)
    pen.details.polygon("44,42 56,42 50,55", BEAK)


def peacock(pen: Pen) -> None:
    pen.colour = "#12a06e"
    for tip in ("11,62", "15,41", "29,25", "50,19"):
        pen.mirrored.stroke(f"50,66 {tip}", 12, 23)
    for tip in ("13,62", "17,42", "30,27", "50,21"):
        pen.mirrored.stroke(f"50,66 {tip}", 1, 7, "#9be06a")
    pen.mirrored.stroke("46,78 44,91", 4.5, colour=BEAK)
    pen.details.oval(50, 69, 12, 14, "#2447d1")
    pen.details.stroke("50,64 50,44", 11, colour="#2447d1")
    pen.details.oval(50, 42, 9, 8, "#2447d1")
    pen.details.polygon("46,45 54,45 50,53", BEAK)
    pen.mirrored.eye(46, 41, 3.2)


def penguin(pen: Pen) -> None:
    pen.colour = "#34405e"
    pen.blob("50,1 67,10 72,38 76,72 66,93 34,93 24,72 28,38 33,10")
    pen.oval(50, 64, 18, 27, WHITE)
    pen.mirrored.stroke("31,40 18,54 10,68", 13, 6)
    pen.mirrored.oval(42, 23, 9, 11, WHITE)
    pen.mirrored.eye(42, 21, 5)
    pen.mirrored.details.oval(36, 95, 11, 5, BEAK)
    pen.details.polygon("42,29 58,29 50,39", BEAK)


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
    for x, y in ((64, 10), (72, 6), (80, 9), (83, 36)):
        pen.details.oval(x, y, 5, 6.5, "#eb2f35")
    pen.details.polygon("83,19 98,25 83,30", BEAK)
    pen.blob("26,52 48,48 60,34 63,17 76,13 85,22 82,42 82,62 66,79 42,79")
    pen.blob("38,57 38,57 60,53 68,62 54,71", "#e3a857")
    pen.eye(75, 22)


WINGED = (bat, butterfly, dragonfly, duck, flamingo, owl, peacock, penguin, rooster)
