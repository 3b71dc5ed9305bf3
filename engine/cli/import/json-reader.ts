/**
 * Reads JSON objects that follow one another, as in JSON Lines, or stand in top-level arrays. Both
 * may be laid out over any number of lines. Only one record is held at a time.
 */
import { BadInputError, messageOf } from '../errors.js';
import { ValueScanner, type JsonObject } from '../json-text.js';
import { formatBytes, formatNumber, quoted } from '../output.js';
import {
  JSON_RECORD_DEPTH_MAX,
  JSON_RECORD_LENGTH_MAX,
  type SourceRecord,
} from './source-record.js';

/** Where the reader stands when it is between records. */
type Place = 'top' | 'before-element' | 'after-element';

interface OpenRecord {
  readonly scanner: ValueScanner;
  text: string;
}

export async function* readJson(pieces: AsyncIterable<string>): AsyncGenerator<SourceRecord> {
  const splitter = new RecordSplitter();
  for await (const piece of pieces) {
    for (const record of splitter.split(piece)) yield record;
  }
  splitter.end();
}

class RecordSplitter {
  #place: Place = 'top';
  /** While a record is open, this stays at its first line. */
  #line: number = 1;
  #open: OpenRecord | undefined;

  *split(piece: string): Generator<SourceRecord> {
    let index = 0;
    while (index < piece.length) {
      if (this.#open === undefined && !this.#startsRecord(piece, index)) {
        index++;
        continue;
      }
      const open = (this.#open ??= { scanner: new ValueScanner(), text: '' });
      const end = open.scanner.scan(piece, index);
      open.text += piece.slice(index, end === -1 ? undefined : end);
      this.#checkLimits(open);
      if (end === -1) return;
      yield this.#close(open);
      index = end;
    }
  }

  end(): void {
    if (this.#open !== undefined) {
      throw this.#error(
        'the record is never closed: the input is cut short, or a brace or a quote is missing',
      );
    }
    if (this.#place !== 'top') throw this.#error('the input ends before the array is closed');
  }

  /** Steps over one character between records, and tells whether it opens the next one. */
  #startsRecord(piece: string, index: number): boolean {
    const character = piece.charAt(index);
    const place = this.#place;
    if (character === '{' && place !== 'after-element') return true;

    if (character === '\n') this.#line++;
    else if (character === '[' && place === 'top') this.#place = 'before-element';
    else if (character === ',' && place === 'after-element') this.#place = 'before-element';
    else if (character === ']' && place !== 'top') this.#place = 'top';
    // Files that were joined together have a byte order mark at each seam.
    else if (!' \t\r\uFEFF'.includes(character)) {
      const expected = place === 'after-element' ? '"," or "]"' : 'a JSON object';
      const [found = ''] = piece.slice(index).split(/[\r\n]/, 1);
      throw this.#error(`expected ${expected}, found ${quoted(found)}`);
    }
    return false;
  }

  #checkLimits({ scanner, text }: OpenRecord): void {
    if (scanner.brokenString) {
      throw this.#error('the record is not valid JSON: a string is not closed on its line');
    }
    if (scanner.deepest > JSON_RECORD_DEPTH_MAX) {
      throw this.#error(
        `the record is nested over ${formatNumber(JSON_RECORD_DEPTH_MAX)} levels deep, or is never closed`,
      );
    }
    if (text.length > JSON_RECORD_LENGTH_MAX) {
      throw this.#error(
        `the record is longer than ${formatBytes(JSON_RECORD_LENGTH_MAX)}, or is never closed`,
      );
    }
  }

  #close({ scanner, text }: OpenRecord): SourceRecord {
    const record = { line: this.#line, text, spaced: scanner.spaced, fields: this.#parse(text) };
    this.#open = undefined;
    this.#line += scanner.lineFeeds;
    if (this.#place !== 'top') this.#place = 'after-element';
    return record;
  }

  #parse(text: string): JsonObject {
    try {
      return JSON.parse(text) as JsonObject;
    } catch (error) {
      throw this.#error(`the record is not valid JSON: ${messageOf(error)}`);
    }
  }

  #error(reason: string): BadInputError {
    return new BadInputError(reason, this.#line);
  }
}
