import type { KeyPage } from '../../../format/order/sort-key.js';

/** Keys in order, a page at a time. They never change. */
export interface PageSource {
  readonly pageCount: number;
  /** The last page whose first key is not after the one packed at `bytes[at]`, or else 0. */
  pageOf(bytes: Buffer, at: number): number;
  /** After a promise, it must be asked again. */
  page(index: number): KeyPage | Promise<void>;
}

export function sourceOf(page: KeyPage): PageSource {
  return { pageCount: 1, pageOf: () => 0, page: () => page };
}
