// SQL that makes the benchmark's tables. Values come from hashes of the row's number, so every run has the same.

export const events = (name, rows) => `
  CREATE TABLE ${name} (
    id bigint PRIMARY KEY, customer_id bigint NOT NULL, email text NOT NULL, city text, status text NOT NULL,
    amount numeric(12,2), quantity integer, is_gift boolean, created_at timestamptz NOT NULL, note text);
  INSERT INTO ${name}
  SELECT n, h % 200000, 'user' || h % 200000 || '@example.com', (ARRAY['Oslo', 'Lima', 'Accra', 'Hanoi', 'Perth', 'Québec', 'Kyiv'])[h % 7 + 1],
    (ARRAY['new', 'paid', 'shipped', 'returned'])[h / 7 % 4 + 1], h % 100000 / 100.0, h % 9 + 1, h % 10 = 0,
    TIMESTAMPTZ '2025-01-01 00:00Z' + n * INTERVAL '7.001 seconds', CASE WHEN h % 3 = 0 THEN 'Leave it at the door, "' || left(md5(n::text), 12) || '"' END
  FROM generate_series(1, ${rows}) n, abs(hashint4(n)::bigint) h`;

/** Every other column may not be null, and one in ten is a numeric without a precision. */
export function wide(columns, rows) {
  const kinds = [
    ['numeric', 'n / 4.0'],
    ...Array.from({ length: 3 }, () => [
      ['smallint', 'n % 100'],
      ['boolean', 'n % 2 = 0'],
      ['text', 'chr(97 + n % 26)'],
    ]).flat(),
  ];
  const all = Array.from({ length: columns - 1 }, (_, index) => [
    `c${index + 1}`,
    ...kinds[(index + 1) % kinds.length],
    index % 2 === 0 ? 'NOT NULL' : '',
  ]);
  return `
    CREATE TABLE wide (id integer PRIMARY KEY, ${all.map(([name, type, , rule]) => `${name} ${type} ${rule}`).join(', ')});
    INSERT INTO wide SELECT n, ${all.map(([, , value]) => value).join(', ')} FROM generate_series(1, ${rows}) n`;
}
