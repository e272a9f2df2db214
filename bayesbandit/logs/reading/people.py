"""The names that people give to a column of people's identifiers."""

import re
from enum import Enum, auto
from typing import Any

# Those who receive an arm. Sellers, doctors and devices recur too, but are not plainly the unit.
_PERSON = (
    "(user|usr|customer|cust|client|consumer|shopper|buyer|visitor|guest|member|subscriber|account"
    "|acct|person|individual|participant|subject|subj|respondent|panell?ist|patient|student|pupil"
    "|learner|player|viewer|reader|listener|recipient|contact|donor|voter|employee|worker|applicant"
    "|borrower|passenger|rider)"
)
# What says how an identifier was made or where it is kept, and leaves it the same person's.
_DISGUISE = (
    "(hash(ed)?|md5|sha(1|256)?|anon(ymous|ymi[sz]ed)?|pseudo(nym(i[sz]ed)?)?|encrypted|masked)"
)
_QUALIFIER = (
    f"({_DISGUISE}|unique|global|external|ext|internal|raw|full|end|app|web|site|crm|ga|study"
    "|survey|loyalty|mturk|prolific|dim|fk)"
)
_ID = "(id|identifier|uid|uuid|guid|number|num|nbr|no|nr|code|key|ref|idx|index|token|name|login)"
# Whole names that analytics tools, survey panels and clinical standards use.
_CONVENTIONAL = "(uid|(anon|anonymous|distinct|cookie)id|prolificpid|usubjid|mrn)"


class Naming(Enum):
    """How much a name says. The less it does, the more the values must show."""

    IDENTIFIER = auto()  # user_id
    PERSON = auto()  # customer, which may hold "new" and "returning"
    SUBJECT = auto()  # which may also be a message's
    EMAIL = auto()  # which may be the message, and not the address


_PATTERNS = {
    Naming.SUBJECT: re.compile("subject(name)?"),
    Naming.PERSON: re.compile(f"{_QUALIFIER}*{_PERSON}(name)?"),
    Naming.EMAIL: re.compile(f"{_PERSON}?email(id)?"),
    Naming.IDENTIFIER: re.compile(
        f"{_QUALIFIER}*({_PERSON}{_QUALIFIER}?{_ID}{{0,2}}|id{_PERSON}|{_CONVENTIONAL}"
        f"|{_PERSON}?email(addr(ess)?)?){_DISGUISE}*"
    ),
}


def naming(name: Any) -> Naming | None:
    """The first kind that the whole name fits, however it is joined or capitalised, if any."""
    letters = re.sub(r"[\W_]", "", str(name).casefold().replace("#", "no"))
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(letters)), None)
