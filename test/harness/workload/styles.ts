/** JSON documents with enough in common for a codebook. Those of two styles share next to nothing. */
import { Random } from '../random.js';

export const STYLES: number = 16;

interface Style {
  names: string[];
  phrases: string[];
}

const styles: readonly Style[] = Array.from({ length: STYLES }, (_, number) => {
  const random = new Random(number);
  const words = (count: number, bytes: number): string[] =>
    Array.from({ length: count }, () => random.bytes(bytes).toString('base64url'));
  return { names: words(6, 6), phrases: [...words(2, 24), `${words(1, 18)} "à 5 €"\n`] };
});

/** The same arguments always give the same document. */
export function styledDocument(style: number, serial: number, filler: string): object {
  const { names, phrases } = styles[style]!;
  const [title, owner, lines, text, amount, rare] = names as [...Six<string>];
  const phrase = (step: number): string => phrases[(serial >>> step) % phrases.length]!;
  return {
    serial,
    [title]: phrase(1),
    [owner]: { [text]: phrase(3), [amount]: serial % 5 === 0 ? null : -(serial % 1000) / 8 },
    [lines]: Array.from({ length: serial % 3 }, (_, at) => ({ [title]: phrase(at), at })),
    // Too few documents have this shape for a codebook to list it.
    ...(serial % 7 === 0 && { [rare]: serial % 2 === 0 }),
    filler,
  };
}

/** The paths of a compound index over the elements of an array. */
export function styledPaths(style: number): string[] {
  const [title, owner, lines, , amount] = styles[style]!.names;
  return [`${lines}[].${title}`, `${owner}.${amount}`];
}

type Six<Item> = [Item, Item, Item, Item, Item, Item];
