// What inplace_magic/view/payload.py and rows.py send.

export interface Line {
  file: number;
  line: number;
}

export type State = [
  address: string | null,
  objectId: string,
  version: number | null,
  gradFn: string | null,
  requiresGrad: boolean,
  shape: number[] | null,
  memory: number | null,
  values: string | null,
];

export interface Row {
  name: string;
  kind: "created" | "rebound" | "written" | "deleted" | "more";
  via?: string;
  scope?: string;
  before?: State;
  after?: State;
  type?: string;
  strip?: string;
  changed?: number[];
  // A row that stands for many tensors has these instead.
  count?: number;
  examples?: string[];
  rise?: string;
}

export interface Step extends Line {
  end: number;
  depth: number;
  function: string | null;
  turns: number[];
  writes: number;
  rows: Row[];
}

export interface Mark extends Line {
  role: string;
  source: string;
  remark: string;
  step: number | null;
  node: number | null;
}

export interface Fix {
  description: string;
  diff: string;
  cell: string;
  verified: boolean;
  reason: string;
}

export interface Finding {
  kind: string;
  severity: "error" | "warning" | "note";
  headline: string;
  count: number;
  marks: Mark[];
  why: string;
  suggestion: string;
  fixes: Fix[];
}

export interface Box {
  from: number;
  steps: number[];
  opens: string | null;
  marked: number[];
}

export interface Graph {
  boxes: Record<string, Box>;
  problem: string | null;
}

export interface Profile {
  label: string;
  cost: string;
  peaks: [line: number, bytes: number, text: string][];
}

export interface Advice {
  rows: (Line & { name: string; op: string; verdict: string; saves: string; reason: string })[];
  remark: string;
  profiles: Profile[];
}

export interface Data {
  summary: string;
  gaps: string[];
  findings: Finding[];
  sources: { label: string; lines: [number, string][] }[];
  steps: Step[];
  start: number;
  graph: Graph;
  advice: Advice | null;
}
