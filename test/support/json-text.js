// Generates JSON as people and other programs write it, not only as JSON.stringify does.
import fc from 'fast-check';

export const SEED = Number(process.env.SEED ?? 20_260_107);

/** Few enough that generated paths meet them, and each awkward in its own way. */
export const NAMES = String.raw`a|b|ab|length|__proto__|constructor|0| |a.b|[0]|"|\|\"|/|é|€😀|}|,:`
  .split('|')
  .concat('`', 'x``y', '\n');

const NUMBERS = `0 1 -1 7 1.0 1.50 -0 1e3 2E-2 -0.5e+10 12345678901234567890
  9007199254740993 9223372036854775807 -9223372036854775808`.split(/\s+/);

const space = fc.constantFrom('', '', '', '', ' ', '\n  ', '\t', ' \r\n');

function escaped(character) {
  const hex = (unit) => unit.charCodeAt(0).toString(16).padStart(4, '0');
  return character
    .split('')
    .map((unit) => `\\u${hex(unit)}`)
    .join('');
}

/** One of the JSON spellings of `text`. The bits of `choice` pick the characters to escape. */
function spell(text, choice) {
  const spellings = [...text].map((character, index) => {
    if (((choice >> (index % 4)) & 1) === 0) return JSON.stringify(character).slice(1, -1);
    return character === '/' ? '\\/' : escaped(character);
  });
  return `"${spellings.join('')}"`;
}

const spelling = fc.constantFrom(0, 0, 0, 1, 2, 15);

export const string = fc.oneof(
  fc.constantFrom(...NAMES, ''),
  fc.string({ unit: 'binary', maxLength: 6 }),
  fc.string({ unit: fc.constantFrom(...'"\\{}[],:é'), maxLength: 8 }),
  // Long enough to be skipped by a search for the closing quote.
  fc
    .tuple(fc.nat(90), fc.constantFrom('', '\\', '"', '\\\\"', '"]}'))
    .map(([length, tail]) => `${'x'.repeat(length)}${tail}`.repeat(2)),
);

const scalar = fc.oneof(
  fc.constantFrom(...NUMBERS, 'true', 'false', 'null'),
  fc.tuple(string, spelling).map(([text, choice]) => spell(text, choice)),
);

const padded = (inner) => fc.tuple(space, inner, space).map((parts) => parts.join(''));

function containerOf(value, { duplicates }) {
  const member = fc.tuple(fc.constantFrom(...NAMES), spelling, space, space, padded(value));
  const members = duplicates
    ? fc.array(member, { maxLength: 5 })
    : fc.uniqueArray(member, { maxLength: 4, selector: ([name]) => name });
  const memberText = ([name, choice, before, after, text]) =>
    `${before}${spell(name, choice)}${after}:${text}`;
  return fc.oneof(
    fc.tuple(members, space).map(([all, gap]) => `{${all.map(memberText).join(',') || gap}}`),
    fc
      .tuple(fc.array(padded(value), { maxLength: 4 }), space)
      .map(([all, gap]) => `[${all.join(',') || gap}]`),
  );
}

/** The text of an object or an array, nested up to `depth` levels. */
export function jsonText({ depth = 4, duplicates = false } = {}) {
  let value = scalar;
  for (let level = 1; level < depth; level++) {
    value = fc.oneof(scalar, containerOf(value, { duplicates }));
  }
  return padded(containerOf(value, { duplicates }));
}
