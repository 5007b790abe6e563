from sklearn.linear_model import Ridge

import workbench as wb
from cv_schemes import GroupFolds


def test_queued_fits_join_the_next_batch_unless_they_could_not_be_reused(make_pupils):
    study = wb.Study(make_pupils(15), "score ~ age", [GroupFolds("school")], jobs=1)
    model, splits = study.build_model("hypothesis"), study.get_splits("random")
    study.evaluator.queue_fits([model, Ridge()], splits)
    assert not study.evaluator.has_fit(splits[0], model)
    held_out = study.evaluate(["hypothesis"])["hypothesis"].held_out
    assert len(held_out.row) == len(study.y)
    assert all(study.evaluator.has_fit(split, model) for split in splits)
    assert len(study.evaluator._memory_cache) == 2 * len(splits)
