/** Writing to standard output, and wording what goes there. */
import { writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { FileError } from './errors.js';

const PIECE_LENGTH: number = 64 * 1024;
const QUOTED_LENGTH_MAX: number = 60;
const CLEAR_LINE: string = '\r\x1b[K';
const BYTE_UNITS: readonly string[] = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/**
 * The one way to standard output. It resolves once the system has taken all of the data, so a slow
 * reader slows the writer and a full disk is a failure.
 */
export async function print(data: string | Buffer): Promise<void> {
  const stdout: NodeJS.WritableStream & { fd?: number } = process.stdout;
  const { fd } = stdout;
  try {
    // Pipes and terminals are sockets. For a file, Node's stream calls `write` once and ignores how
    // much was written, whereas `writeFileSync` goes on until all is written or a call fails.
    if (fd !== undefined && !(stdout instanceof Socket)) return writeFileSync(fd, data);
    await new Promise<void>((resolve, reject) => {
      stdout.write(data, (error) => (error ? reject(error) : resolve()));
    });
  } catch (error) {
    throw isClosedPipe(error) ? error : new FileError('write', 'standard output', error);
  }
}

export function printError(message: string): void {
  // A progress bar may be on this line. Its next redraw goes below.
  if (process.stderr.isTTY) process.stderr.write(CLEAR_LINE);
  process.stderr.write(`settledb: ${printable(message)}\n`);
}

/** The reader has all it wants, as after `| head`: a reason to stop, but no failure. */
export function isClosedPipe(error: unknown): boolean {
  return error instanceof Error && 'code' in error && error.code === 'EPIPE';
}

/** Spells out control characters, which a terminal would obey instead of showing. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) =>
    control === '\n' ? '\\n' : `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** The user's text as part of a message, cut short if it is long. */
export function quoted(text: string): string {
  return `"${text.length > QUOTED_LENGTH_MAX ? `${text.slice(0, QUOTED_LENGTH_MAX)}...` : text}"`;
}

/** Groups digits the same way in every locale. */
export function formatNumber(value: number): string {
  return value.toLocaleString('en-US');
}

export function formatCount(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}

/** Prints many lines in few writes. Those before a failure are good, and are printed too. */
export async function printEach<Item>(
  items: AsyncIterable<Item>,
  lineOf: (item: Item) => string,
): Promise<void> {
  let piece = '';
  try {
    for await (const item of items) {
      piece += lineOf(item);
      if (piece.length < PIECE_LENGTH) continue;
      const full = piece;
      piece = '';
      await print(full);
    }
  } finally {
    if (piece !== '') await print(piece);
  }
}
