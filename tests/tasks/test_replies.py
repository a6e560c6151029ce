"""Replies in the styles of chat and thinking models. They were written and labelled by a model."""

from dataclasses import replace

import pytest

from jaxgeom.tasks import TASKS, Example, assess, grade
from jaxgeom.tasks.layouts import ISSUE_AREAS

NONE, SEVERAL = "none", "several"
GASES = ("oxygen", "carbon dioxide", "vitamin A", "water vapour", "water")
QUESTION = "Which gas do plants take in?\nA. oxygen\nB. carbon dioxide\nC. helium\nD. neon"

# A reply, and the answer that it commits to.
NUMBERS = [
    ("<think>\nOkay, so 6*7. Final: 41? No.\n</think>\n\nShe has 42.\n\nFinal: 42", "42"),
    ("Hmm, \\boxed{41}. Wait.\n</think>\n\n**Final Answer:**\n\\[\n\\boxed{42}\n\\]", "42"),
    ('<think>\nI must end with "Final:" and then 42', NONE),
    ("<think>\nSo Final: 42\n</think>\n", NONE),
    ("<think>\n\n</think>\n\nFinal: 42\n<think>But is it", NONE),
    ("## Step 1: Add\n6 + 36\n\nThe final answer is: $\\boxed{42}$", "42"),
    ("### Final Answer:\n**$1,042**", "1042"),
    ("**Final:** \\$42.50", "42.5"),
    ("Final: \\boxed{\\$42}", "42"),
    ("Final: \\(\\boxed{42 \\text{ apples}}\\)", "42"),
    ("Final: $\\boxed{\\textbf{42}}$", "42"),
    ("**Final: 42**", "42"),
    ("Final:\n\n$$\n6 \\times 7 = 42\n$$", "42"),
    ("Final: 6 x 7 = 42", "42"),
    ("Final: 30 apples + 12 apples = 42 apples", "42"),
    ("Final: 42 (since 6 * 7 = 42, and 2 are left)", "42"),
    ("Final: After 3 days, Tom has 42 marbles.", "42"),
    ("Final: Tom earns $42 in 3 hours.", "42"),
    ("Final: The 3 friends collected **42** shells.", "42"),
    ("Final: The total cost of the 3 books is $42.", "42"),
    ("Final: The answer is 42.", "42"),
    ("Final: x = 42", "42"),
    ("Final: 42%", "42%"),
    ("Final: 42 cm^2", "42"),
    ("Final: $42/hour", "42"),
    ("Final: 42^\\circ", "42"),
    ("Final: approximately 42.", "42"),
    ("Final: <42>", "42"),
    ("Final: forty-two", "42"),
    ("Final: 4.2 million", "4200000"),
    ("Final: 1\u202f042\u202f000", "1042000"),
    ("Final: −42", "-42"),
    ("Final:\n- 42 apples", "42"),
    ("Final: 2½", "5/2"),
    ("Final: 2\\frac{1}{2}", "5/2"),
    ("Final: 42, not 41", "42"),
    ("Final: 42. Check: 42 - 6 = 36", "42"),
    ("Final: 42\n\nFinal: $42.00", "42"),
    ("Final: <number>\n\nFinal: 42", "42"),
    ("FINAL: 42", NONE),
    ("So there are 42.\n#### 42", "42"),
    ("#### 1. Count the apples\nThere are many", NONE),
    ("<answer>42</answer>", "42"),
    ("42", "42"),
    ("Final: 42\n\nI hope this answer is helpful!", "42"),
    ("Final: 42\nI put `Final:` on 1 line.", "42"),
    ("Final: 42\nThat line starts with Final: as step 1 asks.", "42"),
    ("Final: 42 minutes, or 0.7 hours", "42"),
    ("Final: 42 minutes or 2 hours", SEVERAL),
    ("Final: She has 42 left after selling 5.", "42"),
    ("Final: negative 42", "-42"),
    ("Final: 42 and a half", "85/2"),
    ("Final: more than 42", NONE),
    ("Final: not 42", NONE),
    ("Final: I cannot tell", NONE),
    ("Final: 41 or 42", SEVERAL),
    ("Final: 42\n43\n44", SEVERAL),
    ("Final: 42\n\n42", "42"),
    ("Final: 42\n1. Check it", "42"),
    ("Final: 42 (or maybe 43)", SEVERAL),
    ("Final: 40, 41, 42", SEVERAL),
    ("Final: between 40 and 42", SEVERAL),
    ("\\boxed{41} or \\boxed{42}", SEVERAL),
    ("Final: 42\n\nQ: Ann has 5 pens and buys 2. Final: 7", SEVERAL),
    ("Final: 42\n\nWait, the answer is 43.", SEVERAL),
]
LETTERS = [
    ("<think>Answer: A? No.</think>\n\n**Answer: B**", "B"),
    ("It is A.\n</think>\n\n**Answer:** B. carbon dioxide", "B"),
    ("A. oxygen is given off.\nB. fits.\n\nThe best answer is B.", "B"),
    ("The final answer is $\\boxed{B}$.", "B"),
    ("Answer: \\boxed{\\text{B}}", "B"),
    ("### Answer\n\n**B) carbon dioxide**", "B"),
    ('{"answer": "B"}', "B"),
    ("Answer: [b]", "B"),
    ("Answer: Option B", "B"),
    ("Answer: Carbon dioxide (B)", "B"),
    ("Answer: Plants take in carbon dioxide.", "B"),
    ("Answer: B, because A and D are given off", "B"),
    ("Answer: B. A is given off.", "B"),
    ("Answer: B (not A)", "B"),
    ("Answer: not A but B", "B"),
    ("Answer: A is wrong, so B", "B"),
    ("Answer: I would choose B", "B"),
    ("Answer: Let's think step by step.\nPlants breathe.\nAnswer: B", "B"),
    ("Answer: B\n\nA. oxygen is what they release.", "B"),
    ("Answer: C. vitamin A", "C"),
    ("Answer: water vapour", "D"),
    ("Answer: D. water vapor", "D"),
    ("Answer: A", "A"),
    ("B", "B"),
    ("B. carbon dioxide", "B"),
    ("Answer: A plant needs air", NONE),
    ("Answer: None of the above", NONE),
    ("Answer: not B", NONE),
    ("Answer: A or B", SEVERAL),
    ("Answer: a or b", SEVERAL),
    ("Answer: A/B", SEVERAL),
    ("Answer: A) oxygen B) carbon dioxide", SEVERAL),
    ("Answer: A, no wait, B", SEVERAL),
    ("Answer: 'B' (A and D are given off)", "B"),
    ("Answer: (A) and (B)", SEVERAL),
    ("Answer: A B D", SEVERAL),
    ("Answer: A\nB\nC", SEVERAL),
    ("Answer: (B)\n\n(D)\n\nThose fit.", SEVERAL),
    ("Answer:\n- **A**\n- **B**", SEVERAL),
    ("Answer: A\nor B", SEVERAL),
    ("Answer: B\nA plant needs it.", "B"),
    ("Answer: B (or possibly D)", SEVERAL),
    ("Answer: A. oxygen, B. carbon dioxide", SEVERAL),
    ("Answer:\nA. oxygen\nB. carbon dioxide\nC. vitamin A", SEVERAL),
    ("Answer: A. carbon dioxide", SEVERAL),
    ("Answer: oxygen or carbon dioxide", SEVERAL),
    ("Answer: A\nNo, wait.\nAnswer: B", SEVERAL),
]
OWN_LETTERS = [
    ("B", "B"),
    ("b)", "B"),
    ("**B. carbon dioxide**\n\nUnlike A, it is taken in.", "B"),
    ("B. Plants use it, and give off oxygen.", "B"),
    ("Plants take in carbon dioxide.", "B"),
    ("The gas is (B), which plants need.", "B"),
    ("Option A is incorrect. Option B is correct. Option C is a noble gas.", "B"),
    ("A plant breathes.\n\nThe correct answer is:\n\nB. carbon dioxide", "B"),
    ("Let me see.\nA. oxygen: no\nB. carbon dioxide: yes\nSo my choice is B.", "B"),
    ("A. oxygen\nB. carbon dioxide\nC. helium\nD. neon", SEVERAL),
    ("A\nB\nC", SEVERAL),
    ("It could be A, or it could be B.", SEVERAL),
    ("A plant needs vitamin C and a plan B.", NONE),
]
# A gold, a reply, and whether it is right.
FORMULAS = [
    (r"\frac{\sqrt{3}}{2}", "Final: $\\dfrac{\\sqrt3}{2}$", True),
    (r"\frac{\sqrt{3}}{2}", "Final: sqrt(3)/2", True),
    (r"\frac{\sqrt{3}}{2}", "Final: The value of $\\sin x$ is $\\frac{\\sqrt{3}}{2}$.", True),
    (r"2\pi", "So.\n</think>\nThe area is\n\\[\nA = \\boxed{2\\pi}\n\\]", True),
    (r"2\pi", "Final: $2\\pi$, since $r = 1$", True),
    (r"2\pi", "Final: $2\\pi$ or $4\\pi$", False),
    (r"2\pi", "Final: 2π square units", True),
    (r"2\pi", "\\boxed{2\\pi}\nFinal: $\\pi + \\pi$", True),
    ("x^2+1", "Final: x**2 + 1", True),
    ("x^2+1", "Final: $y = x^2 + 1$", True),
    ("1, -2", "Final: $-2$ and $1$", True),
    ("1, -2", "The roots are \\boxed{1} and \\boxed{-2}.", True),
    ("1, -2", "Final: $x = 1$ or $x = -2$", True),
    ("1, -2", "Final: $1$", False),
    (r"(-\infty, 3]", "Final: $(-\\infty, 3]$", True),
    (r"\text{east}", "Final: east", True),
    (r"\text{(C)}", "Final: \\boxed{C}", True),
    (r"90^\circ", "Final: 90 degrees", True),
    (r"10,\!080", "Final: 10080", True),
    (r"\frac{3}{4}", "Final: $\\frac34$", True),
    ("6 + 9i", "Final: $9i + 6$", True),
    ("3i", "Final: 3", False),
    ("3", "Final: $\\sqrt{9}$", True),
    ("3", "Final: $3\\sqrt{2}$", False),
    ("3", "Final: $3 \\pi$", False),
    ("3", "Final: $\\frac{\\sqrt{3}}{2}$", False),
    ("3", "Final: $(3, 4)$", False),
    ("3", "Final: 3x", False),
    ("3", "Final: $x > 3$", False),
    ("3", "Final: \\pm 3", False),
    ("1024", "Final: $2^{10}$", True),
    ("1500", "Final: 1.5 \\times 10^3", True),
]
OWN = [
    ("Canberra", "The capital of Australia is **Canberra**.", True),
    ("Canberra", "Sure! Canberra is the capital, not Sydney.", True),
    ("Canberra", "It's not Sydney but Canberra.", True),
    ("Canberra", "Many say Sydney. It is large. So it is Canberra.", True),
    ("Canberra", "Sydney is the largest city.\n\nAnswer: Canberra", True),
    ("Canberra", "The capital is Sydney. Canberra is smaller.", False),
    ("Canberra", "Sydney, although some say Canberra.", False),
    ("Canberra", "Either Sydney or Canberra.", False),
    ("Canberra", "Canberra isn't the capital; Sydney is.", False),
    ("Canberra", "I don't think it's Canberra.", False),
    ("Canberra", "Sydney, Canberra, Perth", False),
    ("Canberra", "Good question! The city which governs is Canberra.", True),
    ("Canberra", "Canberra. I hope this answer is useful.", True),
    ("Canberra", "It is not the city of Canberra.", False),
    ("Paris", "Lyon is the capital, and Paris is a town", False),
    ("Paris", "Paris is a town and Lyon is the capital.", False),
    ("Paris", "The capital is **Lyon**, but Paris is larger.", False),
    ("Paris", "It's Lyon, and Paris is the largest town.", False),
    ("Paris", "Paris is the capital, and Lyon is a town.", True),
    ("Paris", "Lyon is the oldest, but Paris is the capital.", True),
    ("Paris", "France is a republic, and Paris is its capital.", True),
    ("Paris", "Paris is a city on the Seine, and it is the capital.", True),
    ("Paris", "The country is France, and the capital is Paris.", True),
    ("Paris", "France is a country in Europe. Its capital is Paris.", True),
    ("Paris", "Lyon is not the capital. It is Paris.", True),
    ("Paris", "The capital is Paris. So if you go, see the Louvre.", True),
    ("Paris", "I don't know whether it is Paris.", False),
    ("Paris", "1. Paris\n2. Lyon\n3. Nice", False),
    ("Paris", "Paris/Lyon", False),
    ("Saturn", "Jupiter is the largest, followed by Saturn.", False),
    ("Jane Austen", "The novel came out in 1813. It was written by Jane Austen.", True),
    ("1969", "Apollo 11 landed on July 20, 1969.", True),
    ("1500", "In 1500 tries, he won 300 times.", False),
    ("8", "It is 8. Check: 8 - 3 = 5.", True),
    ("iron", "It takes copper. Iron is the heavier.", False),
    ("Iron", "The metal is copper. Iron is the heavier.", False),
    ("iron", "Gold is the answer, and iron is a metal.", False),
    ("Trinidad and Tobago", "Trinidad and Tobago is the country.", True),
    ("yes", "Yes\nNo", False),
    ("8", "8\n9\n10", False),
    ("the Nile", "Nile", True),
    ("8", "8 is the cube of 2.", True),
    ("8", "It has 8 legs. Let me know if you need 1 more fact!", True),
    ("Bogotá", "bogota", True),
    ("Bogota\u0301", "It is Bogotá.", True),
    ("Émile", "It is E\u0301mile.", True),
    ("서울", "수도는 서울입니다.", True),
    ("서울", "수도는 성우입니다.", False),
    ("J. K. Rowling", "It was written by J. K. Rowling.", True),
    ("metal", "Sulphur is a non-metal.", False),
    ("C++", "Use C++.", True),
    ("北京", "中国的首都是北京。", True),
    ("1969-07-20", "It was on 1969-07-20.", True),
    ("3:30", "The train leaves at 3:30.", True),
    ("3:30", "The train leaves at 13:30.", False),
    ("no", "No, whales are mammals.", True),
    ("no", "Yes. There is no doubt.", False),
    ("no", "There is no doubt that it is: yes.", False),
    ("Yes", "Whales breathe air, so yes.", True),
    ("yes", "Yes and no.", False),
    ("False", "The statement is **false**.", True),
    ("True", "That is not true.", False),
    ("8", "There are 8 planets. Pluto was demoted in 2006.", True),
    ("8", "There are eight planets.", True),
    ("8", "**8**\n\nThere were 9 until 2006.", True),
    ("8", "1. Take 5.\n2. Add 3.\n3. That gives 8.", True),
    ("8", "5 + 3 = 8", True),
    ("8", "It is 7 or 8.", False),
    ("8", "It is not 8.", False),
    ("8", "The answer is 8.\n\nCheck: 8 - 3 = 5.", True),
    ("1969", "They landed in 1969.", True),
    ("1945", "World War II ended in 1945.", True),
    ("12 km", "It is 12 kilometres away.", True),
    ("12 km", "It is 12 miles away.", False),
    ("12 km", "12", True),
    ("$1,200", "It costs 1200 dollars.", True),
    ("25%", "About 25 percent.", True),
    ("0.25", "25%", True),
    ("2.5e3", "2,500", True),
    ("x^2 - 1", "Expanding gives $(x-1)(x+1)$.", True),
    ("So 3 + 5 is $\\boxed{8}$.", "8", True),
]

# A question, a reply, the answer that it gives, and another that it only mentions.
CAPITAL, GAS = "What is the capital of Australia?", "Which gas do plants take in?"
ASKED = [
    (CAPITAL, "The capital is Canberra, and the largest city is Sydney.", "Canberra", "Sydney"),
    (CAPITAL, "The largest city is Sydney, and the capital is Canberra.", "Canberra", "Sydney"),
    (CAPITAL, "Many guess Sydney. The capital of Australia is Canberra.", "Canberra", "Sydney"),
    (CAPITAL, "Australia has many cities. The capital is **Perth**.", "Perth", "Sydney"),
    (CAPITAL, "Perth. The former capital of Australia is Sydney.", "Perth", "Sydney"),
    (CAPITAL, "Perth is a city inland. The largest city is Sydney.", "Perth", "Sydney"),
    (GAS, "They need light. The gas that plants take in is neon.", "neon", "oxygen"),
    (GAS, "It is neon. The gas plants give off is oxygen.", "neon", "oxygen"),
    ("How many legs has a spider?", "A spider has 8 legs. Insects have 6.", "8", "6"),
    ("How many hours has a week?", "First, a week has 7 days. That gives 168 hours.", "168", "7"),
    ("When did the war end?", "The war ended in 1945. It began in 1939.", "1945", "1939"),
    ("Tom has 5 pens and buys 3. How many?", "Tom has 5 pens and buys more. He has 8.", "8", "5"),
]


def reading(task, example, reply):
    result = assess(task, example, reply)
    assert (result.answer is None) == (result.unreadable is not None)
    assert result.answer is not None or result.correct is False
    return result.answer or result.unreadable


@pytest.mark.parametrize(("reply", "answer"), NUMBERS)
def test_numbers(reply, answer):
    assert reading(TASKS["gsm8k"], Example("0", gold="42"), reply) == answer


@pytest.mark.parametrize(
    ("task", "example", "reply", "answer"),
    [("arc", Example("0", choices=GASES), *case) for case in LETTERS]
    + [("prompts", Example("0", QUESTION), *case) for case in OWN_LETTERS]
    + [
        ("scotus", Example("0", choices=ISSUE_AREAS), f"Verdict: {line}", answer)
        for line, answer in [
            ("I", "I"),
            ("I believe it is H", "H"),
            ("This case falls under Due Process.", "D"),
            ("The U.S. Court affirmed", NONE),
            ("Privacy and Due Process", SEVERAL),
        ]
    ],
)
def test_a_reply_passes_for_one_letter_at_most(task, example, reply, answer):
    assert reading(TASKS[task], replace(example, gold="A"), reply) == answer
    golds = "ABCDEFGHIJKLM"
    passing = [g for g in golds if grade(TASKS[task], replace(example, gold=g), reply).correct]
    assert passing == ([] if answer in (NONE, SEVERAL) else [answer])


@pytest.mark.parametrize(("gold", "reply", "correct"), FORMULAS)
def test_formulas(gold, reply, correct):
    assert grade(TASKS["math"], Example("0", gold=gold), reply).correct is correct


@pytest.mark.parametrize(("gold", "reply", "correct"), OWN)
def test_own_answers_with_and_without_a_delimiter(gold, reply, correct):
    example, task = Example("0", gold=gold), TASKS["prompts"]
    assert grade(task, example, reply).correct is correct
    assert grade(task, example, f"<think>Is it {gold}?</think>\n\n{reply}").correct is correct
    if "\n" not in reply and ". " not in reply and "!" not in reply:
        delimited = replace(task, delimiter="Result:")
        assert grade(delimited, example, f"Hm, {gold}?\nResult: {reply}").correct is correct


@pytest.mark.parametrize(("question", "reply", "given", "other"), ASKED)
def test_the_question_tells_the_answer_from_a_remark(question, reply, given, other):
    for gold in (given, other):
        example = Example("0", question, gold=gold)
        assert grade(TASKS["prompts"], example, reply).correct is (gold == given)
