// Compares two texts line by line.

/** A larger comparison would stall the page, so all between the first and last difference counts. */
const MOST_PAIRS = 1_000_000;

/**
 * The indexes of the lines that `other` lacks, or has in another order.
 * @param {string[]} lines
 * @param {string[]} other
 */
export function unmatchedLines(lines, other) {
  let [start, end, otherEnd] = [0, lines.length, other.length];
  while (start < end && start < otherEnd && lines[start] === other[start]) start++;
  while (start < end && start < otherEnd && lines[end - 1] === other[otherEnd - 1]) {
    end--;
    otherEnd--;
  }
  const [ours, theirs] = [lines.slice(start, end), other.slice(start, otherEnd)];
  const common = ours.length * theirs.length > MOST_PAIRS ? new Set() : commonLines(ours, theirs);
  return new Set(ours.flatMap((_, index) => (common.has(index) ? [] : [start + index])));
}

/**
 * The indexes in `ours` of a longest common subsequence.
 * @param {string[]} ours
 * @param {string[]} theirs
 */
function commonLines(ours, theirs) {
  const width = theirs.length + 1;
  const lengths = new Uint32Array((ours.length + 1) * width);
  /** @type {(i: number, j: number) => number} */
  const lengthFrom = (i, j) => lengths[i * width + j] ?? 0;
  for (let i = ours.length - 1; i >= 0; i--) {
    for (let j = theirs.length - 1; j >= 0; j--) {
      lengths[i * width + j] =
        ours[i] === theirs[j]
          ? lengthFrom(i + 1, j + 1) + 1
          : Math.max(lengthFrom(i + 1, j), lengthFrom(i, j + 1));
    }
  }
  const common = new Set();
  for (let i = 0, j = 0; i < ours.length && j < theirs.length; ) {
    if (ours[i] === theirs[j]) {
      common.add(i++);
      j++;
    } else if (lengthFrom(i + 1, j) >= lengthFrom(i, j + 1)) i++;
    else j++;
  }
  return common;
}
