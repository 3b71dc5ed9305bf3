/** An input's bytes as text that arrives in pieces. */
import { isUtf8 } from 'node:buffer';
import { InvalidArgumentError } from '../../index.js';
import { BadInputError } from '../errors.js';
import { quoted } from '../output.js';

const HEAD_LENGTH: number = 64 * 1024;
const ENCODING_ADVICE: string =
  'name its encoding, such as --encoding windows-1252 or --encoding utf-16le';

export interface InputText {
  /** The first pieces, enough to tell the format however a pipe cuts them up. */
  readonly head: string;
  /** The text from an index of the head to the end of the input. It can be read once. */
  readonly textFrom: (start: number) => AsyncIterable<string>;
}

/** The standard name of the encoding that `label` stands for. */
export function parseEncoding(label: string): string {
  try {
    return new TextDecoder(label).encoding;
  } catch {
    throw new InvalidArgumentError(
      `--encoding ${quoted(label)} is unknown; try windows-1252, utf-16le, shift_jis or another name that TextDecoder takes`,
    );
  }
}

export async function inputText(
  chunks: AsyncIterable<Buffer>,
  encoding: string = 'utf-8',
): Promise<InputText> {
  const rest = decode(chunks, encoding);
  let head = '';
  while (head.length < HEAD_LENGTH) {
    const next = await rest.next();
    if (next.done) break;
    head += next.value;
  }
  // UTF-16 with no byte order mark is often valid UTF-8, with a NUL beside each letter.
  if (head.slice(0, 2).includes('\0')) {
    throw new BadInputError(`this is not ${encoding.toUpperCase()} text; ${ENCODING_ADVICE}`, 1);
  }
  async function* textFrom(start: number): AsyncGenerator<string> {
    yield head.slice(start);
    yield* rest;
  }
  return { head, textFrom };
}

async function* decode(chunks: AsyncIterable<Buffer>, encoding: string): AsyncGenerator<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  let line = 1;
  let undecoded: Buffer | undefined;
  try {
    for await (undecoded of chunks) {
      const piece = decoder.decode(undecoded, { stream: true });
      line += lineFeedsIn(piece);
      yield piece;
    }
    undecoded = undefined;
    yield decoder.decode();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error;
    if (encoding !== 'utf-8')
      throw new BadInputError(`this is not ${encoding} text; check --encoding`);
    throw new BadInputError(
      `this is not UTF-8 text; ${ENCODING_ADVICE}, or unpack it if it is compressed`,
      line + (undecoded === undefined ? 0 : linesBeforeBadByte(undecoded)),
    );
  }
}

function lineFeedsIn(text: string): number {
  let count = 0;
  for (let at = text.indexOf('\n'); at !== -1; at = text.indexOf('\n', at + 1)) count++;
  return count;
}

/** A chunk may start inside a character, which is no fault of its first line. */
function linesBeforeBadByte(chunk: Buffer): number {
  const lines = chunk
    .toString('latin1')
    .replace(/^[\x80-\xbf]{1,3}/, '')
    .split('\n');
  return Math.max(
    0,
    lines.findIndex((line) => !isUtf8(Buffer.from(line, 'latin1'))),
  );
}
