import numpy as np
import pytest
import torch

from compogen import CompogenError
from compogen.auditing.models.classes import match_classes


@pytest.fixture
def table(tmp_path, opened):
    def read(text):
        (tmp_path / "predictions.csv").write_text(text.replace("|", "\n"), "utf-8")
        return opened(tmp_path / "predictions.csv")

    return read


def winners(predictions, indices):
    members = match_classes(predictions.output_names, predictions.outputs, ["cat", "dog"]).members
    return members.float().argmax(0)[predictions.logits(indices).argmax(1)].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "filename,prediction|cat/1.png,dog|dog/1.png,cat|cat/Zoë.png,cat",
        "path,label,Predicted Class|/data/dog/1.png,dog,CAT|C:\\pets\\cat\\1.PNG,cat,Dog|other.png,cat,x|zoë,cat,cat",
        "id,file,y_pred|0,./cat/1.png,1|1,dog/1.png,0.0|2,Zoë.png,0|3,Zoë.png,0",
        "file,pred|cat/1.png,0.7|dog/1.png,0.2|Zoë.png,0",
        "file,P(cat)|cat/1.png,0.3|dog/1.png,0.8|Zoë.png,1",
        "file;width;dog;cat|cat/1.png;9;0,7;0,3|dog/1.png;9;20%;80%|Zoë.png;9;0;1",
        ",file,logit_1,logit_0|0,cat/1.png,-1,-2|1,dog/1.png,-inf,0|2,Zoë.png,3,4e1",
        "file,cat_prob,dog_prob,confidence|cat/1.png,.1,.9,.9|dog/1.png,.6,.4,.6|Zoë.png,1,0,1",
        "filename,index_0,index_1,prob_0,prob_1|cat/1.png,1,0,.9,.1|dog/1.png,0,1,.6,.4|Zoë.png,0,1,.7,.3",
        "filename,label_0,label_1,prob_0,prob_1|cat/1.png,dog,cat,.9,.1|dog/1.png,cat,dog,.6,.4|Zoë.png,cat,dog,1,0",
        "filename,pred_1,pred_2,score_1,score_2|cat/1.png,1,0,.9,.1|dog/1.png,0,1,.6,.4|Zoë.png,0,1,.7,.3",
        "filename,label_0,label_1,prob_0,prob_1|cat/1.png,0,1,.1,.9|dog/1.png,1,0,.6,.4|Zoë.png,1,0,.7,.3",
        "filename,pred_0,pred_1|cat/1.png,0,1|dog/1.png,1,0|Zoë.png,1,0",
        "filename,index,prob|cat/1.png,1,.9|dog/1.png,0,.6|Zoë.png,0,.7",
    ],
)
def test_tables_as_people_save_them_say_the_same(text, table):
    predictions = table(text)
    assert winners(predictions, [2, 0, 1]) == [0, 1, 0]
    assert predictions.covered(np.arange(4)).tolist() == [0, 1, 2]
    with pytest.raises(CompogenError, match=r"no row for 1 of the 2 images to score: 'dog/rex.png'"):
        predictions.logits([0, 3])


def test_probabilities_become_logarithms_and_logits_stay(table):
    torch.testing.assert_close(table("file,cat,dog|rex,0.25,0.75").logits([3]).exp(), torch.tensor([[0.25, 0.75]]))
    assert table("file,cat,dog|rex,-1,2").logits([3]).tolist() == [[-1, 2]]
    assert table("file,logit_dog|rex,0.25").logits([3]).tolist() == [[0, 0.25]]


def test_a_class_that_is_never_predicted_is_still_an_output(table):
    assert winners(table("file,prediction|rex,dog"), [3]) == [1]
    assert winners(table("file,prediction|rex,0"), [3]) == [0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,prediction|1.png,cat", "line 2: '1.png' could be any of 'cat/1.png', 'dog/1.png'"),
        ("file,prediction|bird/rex.png,cat", "names none of the data's images"),
        ("picture,prediction|rex,cat", "no filename column"),
        ("file,prediction|rex,cat|dog/rex.png,dog", "line 3 and line 2 differ"),
        ("file,prediction|rex,cat|Zoë,NaN", "line 3 predicts NaN"),
        ("file,cat,dog|rex,0.1,nan", "line 2 has 'nan' for dog"),
        ("file,dog|rex,2.5", "one column of scores"),
        ("file,label,score|rex,dog,0.9", "no predictions among its columns"),
        ("file,prediction|rex,tench", "matches any of the data's classes"),
        ("file,prediction|rex,2|Zoë,1", "3 outputs without names"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, message, table):
    with pytest.raises(CompogenError, match=message):
        winners(table(text), [3])
