/** The file or standard input of an import, as UTF-8 text that arrives in pieces. */
import { isUtf8 } from 'node:buffer';
import { fstatSync, type Stats } from 'node:fs';
import { open } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import { InvalidArgumentError } from '../../index.js';
import { BadInputError, FileError } from '../errors.js';

const HEAD_LENGTH: number = 64 * 1024;

export interface InputText {
  /** The first pieces, enough to tell the format however a pipe cuts them up. */
  readonly head: string;
  /** The text from an index of the head to the end of the input. It can be read once. */
  readonly textFrom: (start: number) => AsyncIterable<string>;
}

export class Input {
  readonly name: string;
  /** Unknown for a pipe. */
  readonly totalBytes: number | undefined;
  bytesRead: number = 0;
  readonly #stream: Readable;

  private constructor(name: string, stream: Readable, stats: Stats) {
    this.name = name;
    this.totalBytes = stats.isFile() ? stats.size : undefined;
    this.#stream = stream;
  }

  static async open(file: string | undefined): Promise<Input> {
    if (file === undefined && process.stdin.isTTY) {
      throw new InvalidArgumentError('name a file to import, or pipe one in');
    }
    if (file === undefined || file === '-') {
      return new Input('standard input', process.stdin, fstatSync(process.stdin.fd));
    }
    try {
      const handle = await open(file);
      return new Input(file, handle.createReadStream(), await handle.stat());
    } catch (error) {
      throw new FileError('read', file, error);
    }
  }

  async text(): Promise<InputText> {
    const rest = this.#decode();
    let head = '';
    while (head.length < HEAD_LENGTH) {
      const next = await rest.next();
      if (next.done) break;
      head += next.value;
    }
    async function* textFrom(start: number): AsyncGenerator<string> {
      yield head.slice(start);
      yield* rest;
    }
    return { head, textFrom };
  }

  close(): void {
    this.#stream.destroy();
  }

  async *#decode(): AsyncGenerator<string> {
    const decoder = new TextDecoder('utf-8', { fatal: true });
    let line = 1;
    let undecoded: Buffer | undefined;
    try {
      for await (undecoded of this.#stream as AsyncIterable<Buffer>) {
        this.bytesRead += undecoded.length;
        const piece = decoder.decode(undecoded, { stream: true });
        line += lineFeedsIn(piece);
        yield piece;
      }
      undecoded = undefined;
      yield decoder.decode();
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ERR_ENCODING_INVALID_ENCODED_DATA') {
        throw new FileError('read', this.name, error);
      }
      throw new BadInputError(
        'this is not UTF-8 text; unpack it or save it as UTF-8 first',
        line + (undecoded === undefined ? 0 : linesBeforeBadByte(undecoded)),
      );
    }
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
