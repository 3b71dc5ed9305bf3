/**
 * JSON handled as text. `JSON.parse` decides what is valid, but it rounds long numbers and, on
 * Node 20, cannot give back a value's source. These helpers only find where values begin and end.
 */

const LINE_FEED: number = 0x0a;
const SPACE: number = 0x20;
const QUOTE: number = 0x22;
const OPEN_BRACKET: number = 0x5b;
const BACKSLASH: number = 0x5c;
const CLOSE_BRACKET: number = 0x5d;
const OPEN_BRACE: number = 0x7b;
const CLOSE_BRACE: number = 0x7d;

export type JsonObject = Record<string, unknown>;

/** Finds the end of one object, array or string, whose text may arrive in pieces. */
export class ValueScanner {
  /** The deepest nesting so far. */
  deepest: number = 0;
  lineFeeds: number = 0;
  /** Whether there was white space outside strings. */
  spaced: boolean = false;
  /** Whether a string ran over the end of a line, which JSON forbids. */
  brokenString: boolean = false;
  #depth: number = 0;
  #inString: boolean = false;
  #escaped: boolean = false;

  /** Returns the index just past the value, or -1 if it goes on beyond `text`. */
  scan(text: string, start: number): number {
    for (let index = start; index < text.length; index++) {
      const code = text.charCodeAt(index);
      if (this.#escaped) {
        this.#escaped = false;
      } else if (this.#inString) {
        if (code === BACKSLASH) this.#escaped = true;
        else if (code === LINE_FEED) this.brokenString = true;
        else if (code === QUOTE) {
          this.#inString = false;
          if (this.#depth === 0) return index + 1;
        }
      } else if (code === QUOTE) {
        this.#inString = true;
      } else if (code === OPEN_BRACE || code === OPEN_BRACKET) {
        this.deepest = Math.max(this.deepest, ++this.#depth);
      } else if (code === CLOSE_BRACE || code === CLOSE_BRACKET) {
        if (--this.#depth === 0) return index + 1;
      } else if (code <= SPACE) {
        this.spaced = true;
        if (code === LINE_FEED) this.lineFeeds++;
      }
    }
    return -1;
  }
}

export function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** The source of a member of a valid JSON object. As in `JSON.parse`, the last duplicate wins. */
export function memberText(objectText: string, name: string): string {
  let found = '';
  for (let nameStart = objectText.indexOf('"'); nameStart !== -1;) {
    const nameEnd = valueEnd(objectText, nameStart);
    let start = objectText.indexOf(':', nameEnd) + 1;
    while (objectText.charCodeAt(start) <= SPACE) start++;
    const end = valueEnd(objectText, start);
    const spelling = objectText.slice(nameStart + 1, nameEnd - 1);
    if ((spelling.includes('\\') ? JSON.parse(`"${spelling}"`) : spelling) === name) {
      found = objectText.slice(start, end);
    }
    nameStart = objectText.indexOf('"', end);
  }
  return found;
}

function valueEnd(objectText: string, start: number): number {
  if ('"{['.includes(objectText.charAt(start))) return new ValueScanner().scan(objectText, start);
  let end = start;
  while (!',} \t\r\n'.includes(objectText.charAt(end))) end++;
  return end;
}

/** Valid JSON without the white space between its tokens. */
export function withoutSpacing(json: string): string {
  let compact = '';
  let keptFrom = 0;
  for (let index = 0; index < json.length;) {
    const code = json.charCodeAt(index);
    if (code === QUOTE) {
      index = valueEnd(json, index);
    } else if (code <= SPACE) {
      compact += json.slice(keptFrom, index);
      while (json.charCodeAt(index) <= SPACE) index++;
      keptFrom = index;
    } else {
      index++;
    }
  }
  return compact + json.slice(keptFrom);
}
