"""Everyday names for groups of ImageNet's 1,000 classes, which are numbered in the order of their WordNet ids."""

import re
from collections.abc import Sequence

OUTPUTS = 1000
# A name stands for what people would put in a folder of that name, so a lion is no cat, and a plane flies.
_TABLE = """
    animal 0-50 52-68 70-397; fish 0-6 389-397; shark 2-4; ray 5 6; bird 7-24 80-100 127-146; chicken 7 8; owl 24;
    eagle 22; parrot 87-90; duck 97 98; swan 100; stork 127 128; penguin 145; amphibian 25-32; salamander 25-29;
    frog 30-32; reptile 33-50 52-68; turtle 33-37; lizard 38-48; crocodile 49 50; dinosaur 51; snake 52-68;
    spider 72-77; crab 118-121 125; lobster 122 123; whale 147 148; mammal 101-106 147-299 330-388; dog puppy 151-268;
    hound 160-178; terrier 179-203; retriever 205-209; spaniel 215-221; poodle 265-267; husky 248 250; corgi 263 264;
    wolf wolves 269-271; fox 277-280; cat kitten 281-285; bigcat 286-293; bear 294-297; panda 387 388;
    insect 300-326; beetle 300-307; bee 309; ant 310; butterfly 321-326; rabbit 330-332; rodent 333-338;
    squirrel 335; horse 339; zebra 340; pig 341-343; cow cattle 345; sheep 348 349; antelope 351-353; camel 354;
    primate 365-384; ape 365-369; monkey 370-382; lemur 383 384; elephant 101 385 386;
    car automobile 436 468 511 609 627 656 661 751 817; truck lorry 555 569 675 717 734 864 867; bus 654 779 874;
    train 466 547 565 705 820 829; bicycle bike 444 671; motorcycle motorbike 665 670;
    airplane aeroplane plane 404 895; aircraft 404 405 895; ship 403 510 628 724 780;
    boat 472 484 554 576 625 780 814 871 914; sailboat 484 780 871 914;
    vehicle 407 408 436 444 468 511 555 561 569 573 575 586 609 627 654 656 661 665 670 671 675 717 734 751 757 779
        802 803 817 847 864 866 867 874;
    ball 429 430 522 574 722 768 805 852 890; bag 414 636 728 748; bed 564; bench 703; bottle 440 720 737 898 907;
    bowl 659 809; bridge 821 839 888; camera 732 759; chair 423 559 765 857; clock 409 530 892; computer 527 620 681;
    laptop 620 681; mug 504; cup 504 968; guitar 402 546; hat 452 515 808; helmet 518 560; keyboard 508 878;
    knife knives 499; oven 766; pen 418 563; phone telephone 487 528 707; piano 579 881; shoe 502 514 630 770 774;
    sofa couch 831; table 526 532; tent 672; watch 531 826;
    instrument 401 402 420 432 486 494 513 541 546 558 566 577 579 593 594 641 642 683 684 687 699 776 822 875 881 889;
    food 924-957 959-965; fruit 948-957; apple 948; vegetable 936-946; mushroom fungus fungi 947 991-997;
    flower 984-986; mountain 970 980; beach 977 978
"""
# The folders of Imagenette and Imagewoof.
_WORDNET = """
    n01440764 0; n02102040 217; n02979186 482; n03000684 491; n03028079 497; n03394916 566; n03417042 569;
    n03425413 571; n03445777 574; n03888257 701; n02086240 155; n02087394 159; n02088364 162; n02089973 167;
    n02093754 182; n02096294 193; n02099601 207; n02105641 229; n02111889 258; n02115641 273
"""
GROUPS = {
    name: [
        output
        for first, last in re.findall(r" (\d+)(?:-(\d+))?", entry)
        for output in range(int(first), int(last or first) + 1)
    ]
    for entry in f"{_TABLE};{_WORDNET}".split(";")
    for name in re.findall(r"[a-z]\w+", entry)
}
WORDNET_ID = re.compile(r"n\d{8}")
LANDMARKS = {0: "tench", 151: "chihuahua", 404: "airliner", 999: "toilet"}


def first_output(output_names: Sequence[str] | None, outputs: int) -> int | None:
    """Where ImageNet's classes start, if the model has them. TensorFlow's models put a background class first."""
    if output_names is None:
        return 0 if outputs == OUTPUTS else None
    first = len(output_names) - OUTPUTS
    fits = first in (0, 1) and all(word in output_names[first + at].lower() for at, word in LANDMARKS.items())
    return first if fits else None


def singulars(name: str) -> list[str]:
    """The name, and what it may be the plural of."""
    return [name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)]


def groups_of(keys: Sequence[str]) -> list[list[int]]:
    """The ImageNet classes that each name stands for, if any. Names are in lower case, without punctuation."""
    if len(keys) == OUTPUTS and all(map(WORDNET_ID.fullmatch, keys)):
        places = {key: place for place, key in enumerate(sorted(keys))}
        return [[places[key]] for key in keys]
    return [next((GROUPS[name] for name in singulars(key) if name in GROUPS), []) for key in keys]
