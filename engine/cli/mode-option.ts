import { InvalidArgumentError, Option } from 'commander';

/** `--mode`, for a command that writes a store or an export. It is octal, as for chmod. */
export function modeOption(): Option {
  return new Option(
    '--mode <octal>',
    'permissions of the new files, such as 640 (default: 600)',
  ).argParser((text) => {
    if (/^0?o?[67][0-7]{2}$/.test(text)) return Number.parseInt(text.slice(-3), 8);
    throw new InvalidArgumentError(
      'Give three octal digits that let the owner read and write, such as 640.',
    );
  });
}
