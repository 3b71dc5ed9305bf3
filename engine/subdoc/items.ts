/** A cursor over the members of an object or the elements of an array, in valid JSON text. */
import { invariant } from '../../format/invariant.js';
import { BACKSLASH, COMMA, OPEN_BRACE, skipSpace } from './json-bytes.js';
import { isCloser, isContainer, stringEnd, tooDeep, valueEnd } from './json-scanner.js';
import { LEVELS_MAX } from './limits.js';
import { LAST } from './path.js';
import {
  firstStretchFrom,
  type Level,
  sharedWalkOf,
  type Stretch,
  STRETCH_BYTES_MIN,
} from './shared-walk.js';

const ANY_STRETCH = (): boolean => true;

export class Items {
  /** Once `next` has returned false, this is the number of items. */
  index: number = -1;
  /** Where the item begins: for a member, at its name. */
  start: number = 0;
  valueStart: number = 0;
  /** Just past the item before this one, or past the opening bracket. */
  previousEnd: number = 0;
  readonly #text: Buffer;
  readonly #level: number;
  readonly #hasNames: boolean;
  #nameEnd: number = 0;
  #end: number | undefined;
  /** The rest serves a walk that several paths share. */
  readonly #shared: Level | undefined;
  /** One of the paths may lead to this item. */
  #isOnPath: boolean = false;
  /** The index of the first known stretch that has not been passed. */
  #ahead: number = 0;
  /** The items passed since then make a new stretch. Infinity within a known one. */
  #runFrom: number;
  #runItems: number = 0;
  #runHasContainers: boolean = false;

  /** The container begins at `open` and stands at `level`. */
  constructor(text: Buffer, open: number, level: number) {
    this.#text = text;
    this.#level = level;
    this.#hasNames = text[open] === OPEN_BRACE;
    this.#runFrom = this.#end = open + 1;
    this.#shared = sharedWalkOf(text)?.level(level);
    if (this.#shared !== undefined) this.#ahead = firstStretchFrom(this.#shared, open);
  }

  /** Found only when asked for, so that a path goes into a value without first passing over it. */
  get end(): number {
    return (this.#end ??= this.#findEnd());
  }

  get isLast(): boolean {
    return !this.#hasItemAfter(this.end);
  }

  /** Moves to the next item, or past it if that starts a known stretch for which `mayCross` holds. */
  next(mayCross: (stretch: Stretch) => boolean): boolean {
    const text = this.#text;
    const shared = this.#shared;
    if (shared !== undefined) this.#pass(shared, mayCross);
    this.previousEnd = this.end;
    this.index++;
    let at = skipSpace(text, this.previousEnd);
    if (text[at] === COMMA) at = skipSpace(text, at + 1);
    else if (this.index > 0 || isCloser(text[at])) return false;
    if (this.#level >= LEVELS_MAX) throw tooDeep();
    this.start = at;
    if (this.#hasNames) {
      this.#nameEnd = stringEnd(text, at);
      at = skipSpace(text, skipSpace(text, this.#nameEnd) + 1);
    }
    this.valueStart = at;
    this.#end = undefined;
    if (shared !== undefined && shared.steps.length > 0) this.#isOnPath = this.#isAmong(shared);
    return true;
  }

  /** Moves to the first member with this name, however the text escapes it. */
  seekName(name: string): boolean {
    const spelling = Buffer.from(JSON.stringify(name));
    invariant(this.#shared?.steps.includes(name) ?? true, 'a shared walk knows all its paths');
    while (this.next(ANY_STRETCH)) if (this.#isNamed(name, spelling)) return true;
    return false;
  }

  seekIndex(index: number): boolean {
    const endsBefore = ({ items }: Stretch): boolean => this.index + items < index;
    while (this.next(endsBefore)) if (this.index === index) return true;
    return false;
  }

  seekLast(): boolean {
    const isFollowed = ({ to }: Stretch): boolean => this.#hasItemAfter(to);
    while (this.next(isFollowed)) if (this.isLast) return true;
    return false;
  }

  /** Moves past all the items. */
  finish(): this {
    while (this.next(ANY_STRETCH));
    return this;
  }

  #hasItemAfter(end: number): boolean {
    return this.#text[skipSpace(this.#text, end)] === COMMA;
  }

  /** A container that a path may enter is passed item by item, so that the path need not walk it again. */
  #findEnd(): number {
    const text = this.#text;
    const level = this.#level + 1;
    if (!this.#isOnPath || !isContainer(text[this.valueStart]))
      return valueEnd(text, this.valueStart, level);
    return skipSpace(text, new Items(text, this.valueStart, level).finish().previousEnd) + 1;
  }

  /** Notes the present item as passed, and crosses what it may of the known stretches that follow. */
  #pass({ stretches }: Level, mayCross: (stretch: Stretch) => boolean): void {
    const { end } = this;
    if (this.#hasNames && this.#isOnPath) {
      this.#startRun(end);
    } else if (this.index >= 0) {
      this.#runItems++;
      this.#runHasContainers ||= isContainer(this.#text[this.valueStart]);
      if (end - this.#runFrom >= STRETCH_BYTES_MIN) {
        const [from, items, hasContainers] = [
          this.#runFrom,
          this.#runItems,
          this.#runHasContainers,
        ];
        stretches.splice(this.#ahead++, 0, { from, to: end, items, hasContainers });
        this.#startRun(end);
      }
    }
    while (this.#ahead < stretches.length && this.end >= stretches[this.#ahead]!.from) {
      const known = stretches[this.#ahead]!;
      if (this.end === known.from && mayCross(known)) {
        this.#end = known.to;
        this.index += known.items;
      }
      if (this.end < known.to) return this.#startRun(Infinity);
      this.#ahead++;
      this.#startRun(this.end);
    }
  }

  #startRun(from: number): void {
    this.#runFrom = from;
    this.#runItems = 0;
    this.#runHasContainers = false;
  }

  #isAmong({ steps, spellings }: Level): boolean {
    if (!this.#hasNames) return steps.includes(this.index) || steps.includes(LAST);
    const text = this.#text;
    const length = this.#nameEnd - this.start;
    for (let at = this.start; at < this.#nameEnd; at++)
      if (text[at] === BACKSLASH) return steps.includes(this.#decodedName());
    for (const spelling of spellings) {
      if (spelling.length !== length) continue;
      // The names of a large object tend to start alike.
      let left = length;
      while (left > 0 && spelling[left - 1] === text[this.start + left - 1]) left--;
      if (left === 0) return true;
    }
    return false;
  }

  #isNamed(name: string, spelling: Buffer): boolean {
    const text = this.#text;
    // Two spellings of one name are the same bytes up to the first escape.
    for (let at = this.start; at < this.#nameEnd; at++) {
      if (text[at] === BACKSLASH) return this.#decodedName() === name;
      if (text[at] !== spelling[at - this.start]) return false;
    }
    return true;
  }

  #decodedName(): string {
    return JSON.parse(this.#text.toString('utf8', this.start, this.#nameEnd)) as string;
  }
}
