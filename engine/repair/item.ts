/** One line of the listing of a file. */
export interface Item {
  offset: number;
  type: string;
  /** What is wrong with it. */
  fault?: string;
  [field: string]: string | number | undefined;
}
