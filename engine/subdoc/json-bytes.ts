/** The bytes that give JSON text its structure. */
export const QUOTE: number = 0x22;
export const PLUS: number = 0x2b;
export const COMMA: number = 0x2c;
export const MINUS: number = 0x2d;
export const DOT: number = 0x2e;
export const ZERO: number = 0x30;
export const NINE: number = 0x39;
export const COLON: number = 0x3a;
export const OPEN_BRACKET: number = 0x5b;
export const BACKSLASH: number = 0x5c;
export const CLOSE_BRACKET: number = 0x5d;
export const OPEN_BRACE: number = 0x7b;
export const CLOSE_BRACE: number = 0x7d;
export const SPACE: number = 0x20;

export function isSpace(byte: number | undefined): boolean {
  return byte === SPACE || byte === 0x0a || byte === 0x0d || byte === 0x09;
}

/** The first position from `at` on that is not white space. */
export function skipSpace(text: Buffer, at: number): number {
  while (at < text.length && isSpace(text[at])) at++;
  return at;
}
