/** The file or standard input of an import, as UTF-8 text that arrives in pieces. */
import { open } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import { InvalidArgumentError } from '../../index.js';
import { BadInputError, FileError } from '../errors.js';

const HEAD_LENGTH: number = 64 * 1024;

export interface InputText {
  /** The first pieces, enough to tell the format however a pipe cuts them up. */
  readonly head: string;
  /** The whole text, the head included. */
  readonly pieces: AsyncIterable<string>;
}

export class Input {
  readonly name: string;
  /** Unknown for a pipe. */
  readonly totalBytes: number | undefined;
  bytesRead: number = 0;
  readonly #stream: Readable;

  private constructor(name: string, stream: Readable, totalBytes?: number) {
    this.name = name;
    this.totalBytes = totalBytes;
    this.#stream = stream;
  }

  static async open(file: string | undefined): Promise<Input> {
    if (file === undefined && process.stdin.isTTY) {
      throw new InvalidArgumentError('name a file to import, or pipe one in');
    }
    if (file === undefined || file === '-') return new Input('standard input', process.stdin);
    try {
      const handle = await open(file);
      const stats = await handle.stat();
      return new Input(file, handle.createReadStream(), stats.isFile() ? stats.size : undefined);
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
    async function* pieces(): AsyncGenerator<string> {
      yield head;
      yield* rest;
    }
    return { head, pieces: pieces() };
  }

  close(): void {
    this.#stream.destroy();
  }

  async *#decode(): AsyncGenerator<string> {
    const decoder = new TextDecoder('utf-8', { fatal: true });
    try {
      for await (const bytes of this.#stream as AsyncIterable<Buffer>) {
        this.bytesRead += bytes.length;
        yield decoder.decode(bytes, { stream: true });
      }
      yield decoder.decode();
    } catch (error) {
      throw (error as NodeJS.ErrnoException).code === 'ERR_ENCODING_INVALID_ENCODED_DATA'
        ? new BadInputError('this is not UTF-8 text; unpack it or save it as UTF-8 first')
        : new FileError('read', this.name, error);
    }
  }
}
