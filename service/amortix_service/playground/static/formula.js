// Arithmetic that a user typed, such as "beta / gamma". It is parsed, and never run as code.

const FUNCTIONS = new Map(
  Object.entries({ exp: Math.exp, log: Math.log, log10: Math.log10, sqrt: Math.sqrt, abs: Math.abs }),
);
const OPERATORS = new Map([
  ["+", (a, b) => a + b],
  ["-", (a, b) => a - b],
  ["*", (a, b) => a * b],
  ["/", (a, b) => a / b],
  ["^", (a, b) => a ** b],
  ["<", (a, b) => (Number.isNaN(a - b) ? NaN : Number(a < b))],
  [">", (a, b) => (Number.isNaN(a - b) ? NaN : Number(a > b))],
]);
const TOKEN = /(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|[\p{L}_][\p{L}\p{N}_]*(?:\[\d+\])?|\S/gu;

/** Gives a function from `valueOf(name)` to a number. Throws a SyntaxError for what is no formula of these names. */
export function parseFormula(text, names) {
  const tokens = text.replaceAll("**", "^").replaceAll("−", "-").match(TOKEN) ?? [];
  const take = (...wanted) => wanted.includes(tokens[0]) && tokens.shift();
  const applied = (operator, left, right) => (valueOf) => OPERATORS.get(operator)(left(valueOf), right(valueOf));

  const leftToRight = (operators, operand) => () => {
    let formula = operand();
    for (let operator; (operator = take(...operators));) formula = applied(operator, formula, operand());
    return formula;
  };
  const product = leftToRight(["*", "/"], signed);
  const sum = leftToRight(["+", "-"], product);

  function comparison() {
    const left = sum();
    const operator = take("<", ">");
    return operator ? applied(operator, left, sum()) : left;
  }

  /** As in mathematics, -a^2 is -(a^2), and a^b^c is a^(b^c). */
  function signed() {
    const sign = take("+", "-");
    if (sign) return applied(sign, () => 0, signed());
    const base = atom();
    return take("^") ? applied("^", base, signed()) : base;
  }

  function bracketed() {
    const inner = comparison();
    if (!take(")")) throw new SyntaxError("a bracket is not closed");
    return inner;
  }

  function atom() {
    const token = tokens.shift();
    if (token === undefined) throw new SyntaxError("the formula stops too soon");
    if (token === "(") return bracketed();
    if (/^\.?\d/.test(token)) return () => Number(token);
    if (FUNCTIONS.has(token) && take("(")) {
      const argument = bracketed();
      return (valueOf) => FUNCTIONS.get(token)(argument(valueOf));
    }
    if (names.includes(token)) return (valueOf) => valueOf(token);
    throw new SyntaxError(`'${token}' is not known; use ${[...names, ...FUNCTIONS.keys()].join(", ")}`);
  }

  const formula = comparison();
  if (tokens.length) throw new SyntaxError(`'${tokens[0]}' is out of place; join the parts with + - * / ^ < or >`);
  return formula;
}
