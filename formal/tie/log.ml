(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Reads what record.c and transport.c write, one scenario at a time. *)
open Slots

type cell = {
  slot : int;
  kind : Exchanges.kind option; (* None for cover *)
  flow : int; (* or a burst's step *)
  part : int;
  cells : int;
  more : bool;
  flags : int;
  stream : int; (* the flow that the frame serves, or 0 *)
  upto : int; (* the offset at which the frame ends *)
  fin : bool;
}

type input = Arrived of int | Acked of int
type ring = { written : int; exchange : int; indicated : int }

(* One epoch at one end. *)
type epoch = {
  side : side;
  time : int;
  mutable inputs : input list;
  mutable rings : (int * ring) list; (* those that changed, by connection *)
  mutable room : int option; (* None if the engine slept *)
  mutable rest : int;
  mutable renewed : bool; (* the session was replaced, which the model is not told *)
  mutable floor : int; (* of the slot that was last taken from a source *)
  mutable sent : (int * cell) list; (* each with that floor *)
  mutable released : (int * int) list; (* connection, mark *)
}

type shape =
  | Of_exchanges of Exchanges.schedule * Load.limit
  | Of_cover of Cover.schedule
  | Of_visits of Visits.schedule

type scenario = {
  seed : int;
  connections : int;
  shape : shape;
  epoch : int;
  stalled : side -> int -> bool;
  up : side -> int;
  epochs : epoch list;
}

let never = max_int / 2
let side_of = function 0 -> Client | _ -> Server
let kinds = Exchanges.[| None; Some Request; Some Reply; Some Continuation; Some Late; Some Close |]

let idle side time =
  { side; time; inputs = []; rings = []; room = None; rest = 0; renewed = false; floor = 0;
    sent = []; released = [] }

let line () =
  match String.split_on_char ' ' (input_line stdin) with
  | word :: numbers -> (word, List.map int_of_string numbers)
  | [] -> assert false

let unexpected (word, _) = failwith ("the record has a bad line: " ^ word)

let timing () =
  match line () with
  | "timing", [ request_cells; decide; delay; cells; gap ] ->
      Exchanges.{ request_cells; decide; default = { delay; cells; gap } }
  | other -> unexpected other

let shape epoch grid payload classes =
  match line () with
  | "cover", [ up; down; burst ] ->
      Of_cover { epoch; grid; payload; burst; gap = (function Client -> up | Server -> down) }
  | "visits", [ max_part; pause; idle ] ->
      let { Exchanges.request_cells; decide; default = { delay; cells; gap } } = timing () in
      let rec rounds : Exchanges.coq_class list -> Visits.round list = function
        | d :: u :: later ->
            { down = { pause = d.delay; cells = d.cells; gap = d.gap };
              up = { pause = u.delay; cells = u.cells; gap } }
            :: rounds later
        | _ -> []
      in
      Of_visits
        { grid; idle; payload; decide; max_part; small_talk = 48;
          opener = { pause = 0; cells = request_cells; gap };
          added = { down = { pause = delay; cells; gap }; up = { pause; cells; gap } };
          classes = (fun id -> rounds (List.rev (Hashtbl.find_all classes id))) }
  | "exchanges", [ max_part; most; interval ] ->
      let first = timing () in
      let usual = timing () in
      let classes = Hashtbl.find_opt classes in
      Of_exchanges
        ( { epoch; grid; payload; max_part; first; usual; classes; idle_step = 1_000_000_000 },
          if most = 0 then { most = never; interval; respite = 0 }
          else { most; interval; respite = usual.default.delay } )
  | other -> unexpected other

let add e = function
  | "arrived", [ slot ] -> e.inputs <- e.inputs @ [ Arrived slot ]
  | "acked", [ flow ] -> e.inputs <- e.inputs @ [ Acked flow ]
  | "written", [ connection; bytes; fin; exchange; indicated ] ->
      let ring = { written = Marks.mark bytes (fin > 0); exchange; indicated } in
      e.rings <- (connection, ring) :: e.rings
  | "released", [ connection; bytes; fin ] ->
      e.released <- (connection, Marks.mark bytes (fin > 0)) :: e.released
  | "batch", [ room; rest ] ->
      e.room <- Some room;
      e.rest <- rest
  | "renewed", _ -> e.renewed <- true
  | "floor", [ floor ] -> e.floor <- floor
  | "control", _ -> e.room <- Option.map pred e.room
  | "cell", [ slot; kind; flow; part; cells; flags; present; id; upto; fin ] ->
      let stream = if present > 0 then id else 0 and more = flags land 1 > 0 and fin = fin > 0 in
      let kind = kinds.(kind) in
      let cell = { slot; kind; flow; part; cells; more; flags; stream; upto; fin } in
      e.sent <- e.sent @ [ (e.floor, cell) ]
  | other -> unexpected other

(* Raises End_of_file after the last. *)
let next () =
  match line () with
  | "scenario", [ seed; connections; epoch; grid; payload; stalled; from; until ] ->
      let classes = Hashtbl.create 4 and ups = Hashtbl.create 2 in
      let shape = shape epoch grid payload classes in
      let rec read current epochs =
        match line () with
        | exception End_of_file -> failwith (Printf.sprintf "seed %d: the engine stopped" seed)
        | "end", _ -> List.rev epochs
        | "epoch", [ side; time ] -> read (idle (side_of side) time) epochs
        | "finish", _ -> read current (current :: epochs)
        | "class", [ id; delay; cells; gap ] ->
            Hashtbl.add classes id Exchanges.{ delay; cells; gap };
            read current epochs
        | "up", [ side; time ] ->
            Hashtbl.add ups (side_of side) time;
            read current epochs
        | other ->
            add current other;
            read current epochs
      in
      let epochs = read (idle Client 0) [] in
      let stalled side time = side = side_of stalled && from < time && time < until in
      let up side = Option.value (Hashtbl.find_opt ups side) ~default:never in
      { seed; connections; shape; epoch; stalled; up; epochs }
  | other -> unexpected other
