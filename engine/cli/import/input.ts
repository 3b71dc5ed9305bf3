/**
 * The bytes of an import's file or standard input, which are read twice: to check them, and then to
 * store them. A pipe can be read only once, so the first reading copies it to a temporary file.
 */
import { randomUUID } from 'node:crypto';
import { fstatSync } from 'node:fs';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { CouchbaseError, InvalidArgumentError } from '../../index.js';
import { BadInputError, FileError } from '../errors.js';

const CHUNK_BYTES: number = 64 * 1024;

export class Input {
  readonly name: string;
  /** Unknown for a pipe until it has ended. */
  totalBytes: number | undefined;
  /** In the reading that is under way. */
  bytesRead: number = 0;
  /** The input itself, or the copy of `#pipe`. */
  readonly #file: FileHandle;
  /** Set until the first reading has copied all of it. */
  #pipe: Readable | undefined;
  /** The file's size and time of change when it was first read. */
  #stamp: string | undefined;
  #isClosed: boolean = false;

  private constructor(name: string, file: FileHandle, pipe?: Readable) {
    this.name = name;
    this.#file = file;
    this.#pipe = pipe;
    if (pipe === undefined) this.totalBytes = fstatSync(file.fd).size;
  }

  static async open(file: string | undefined): Promise<Input> {
    if (file === undefined && process.stdin.isTTY) {
      throw new InvalidArgumentError('name a file to import, or pipe one in');
    }
    if (file === undefined || file === '-') {
      return new Input('standard input', await namelessFile(), process.stdin);
    }
    const handle = await open(file).catch((error: unknown) => {
      throw new FileError('read', file, error);
    });
    if ((await handle.stat()).isFile()) return new Input(file, handle);
    return new Input(file, await namelessFile(), handle.createReadStream());
  }

  /** From the start. A reading must have run to its end before the next begins. */
  async *chunks(): AsyncGenerator<Buffer> {
    this.bytesRead = 0;
    try {
      for await (const chunk of this.#pipe ? this.#copy(this.#pipe) : this.#readFile()) {
        this.bytesRead += chunk.length;
        yield chunk;
      }
    } catch (error) {
      throw error instanceof CouchbaseError ? error : new FileError('read', this.name, error);
    }
    this.totalBytes = this.bytesRead;
  }

  /** Makes a reading that is under way fail. */
  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#pipe?.destroy();
    // Nothing that was written to the file is needed again, so a failure to close it loses nothing.
    this.#file.close().catch(() => {});
  }

  async *#copy(pipe: Readable): AsyncGenerator<Buffer> {
    for await (const chunk of pipe as AsyncIterable<Buffer>) {
      await this.#file.appendFile(chunk).catch(cannotCopy);
      yield chunk;
    }
    this.#pipe = undefined;
  }

  async *#readFile(): AsyncGenerator<Buffer> {
    for (let position = 0; ;) {
      const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
      const { bytesRead } = await this.#file.read(chunk, 0, CHUNK_BYTES, position);
      this.#checkUnchanged();
      if (bytesRead === 0) return;
      position += bytesRead;
      yield chunk.subarray(0, bytesRead);
    }
  }

  /** What is stored must be what was checked. */
  #checkUnchanged(): void {
    const { size, mtimeMs } = fstatSync(this.#file.fd);
    const stamp = `${size} ${mtimeMs}`;
    if (stamp === (this.#stamp ??= stamp)) return;
    throw new BadInputError('the file changed while it was read; import it once it is complete');
  }
}

/** A private file whose name is removed at once, so that even a killed import leaves no copy. */
async function namelessFile(): Promise<FileHandle> {
  const path = join(tmpdir(), `settledb-import-${randomUUID()}`);
  const handle = await open(path, 'wx+', 0o600).catch(cannotCopy);
  await unlink(path).catch(cannotCopy);
  return handle;
}

function cannotCopy(error: unknown): never {
  throw new FileError('copy', `the piped input to ${tmpdir()} (TMPDIR)`, error);
}
