(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Both ends of a tunnel under cover, constant or in bursts (cover.c), and their fillers. *)
From Pacer.model Require Export Slots Marks.

Record schedule := {
  epoch : N;
  grid : N;
  payload : N;
  gap : side -> N;
  burst : N (* a step, or 0 for cover that never stops *)
}.

Record header := { h_slot : N; h_step : N }.

Record sender := {
  src : source;
  step : N;
  origin : N; (* of the grid *)
  grid_due : option N;
  slots : N;
  sent : N -> option header
}.

Record tunnel := { net : wire header; client : sender; server : sender; seen : side -> N -> bool }.

Inductive handoff := Fill (now : N) (s : side) (slot : N) | Take (s : side) (slot : N) | Forget.
Inductive question := Burst (now : N) (s : side).

(* As under exchanges. A server rests between bursts for as long as its transport says. *)
Inductive event :=
| Wait (d : N)
| Window (s : side) (cells : N)
| Send (s : side) (size : N)
| Resend (s : side) (slot : N)
| Arrive (s : side) (slot : N)
| Look (s : side)
| Slot (s : side) (floor rest : N).

Definition at_end t s := if serves s then server t else client t.

Definition with_end t s x :=
  if serves s then Build_tunnel (net t) (client t) x (seen t)
  else Build_tunnel (net t) x (server t) (seen t).

Definition with_net t w := Build_tunnel w (client t) (server t) (seen t).

Definition start c client_up server_up :=
  let sender s up :=
    if burst c =? 0 then Build_sender (Build_source up 1 (gap c s)) 0 up None 0 (fun _ => None)
    else Build_sender (Build_source 0 0 (gap c s)) 0 up (Some up) 0 (fun _ => None) in
  Build_tunnel silence (sender Client client_up) (sender Server server_up) (fun _ _ => false).

Section Shaper.
  Variable c : schedule.
  Variable t : tunnel.
  Notation program := (program handoff question tunnel).
  Let time := now (net t).

  Definition step_cells s := N.max (burst c / gap c s) 1.

  (* On a congested path an end falls behind its peer's steps, but by one at the most. *)
  Definition begin_step s number x :=
    let cells := N.min (left (src x)) (step_cells s) + step_cells s in
    Build_sender (Build_source (due (src x)) cells (gap c s)) number (origin x) None
      (slots x) (sent x).

  Definition rest_until resume x :=
    Build_sender (src x) (step x) (origin x) (Some (grid_after (grid c) (origin x) resume))
      (slots x) (sent x).

  Definition offer t s x : program :=
    Check (Burst time s) (fun wanted =>
    Done (with_end t s (if wanted then begin_step s (step x + 1) x else rest_until time x))).

  Definition on_slot s floor rest : program :=
    let x := at_end t s in
    let h := Build_header (slots x) (step x) in
    let o := advance floor (src x) in
    let o := if burst c =? 0 then Build_source (due o) 1 (spacing o) else o in
    let after := Build_sender o (step x) (origin x) (grid_due x) (slots x + 1)
                   (put (sent x) (slots x) (Some h)) in
    let t' := with_net t (emit_slot s (Fresh h) (net t)) in
    let go_on :=
      if 0 <? left o then Done (with_end t' s after)
      else if serves s then Done (with_end t' s (rest_until (time + rest) after))
      else offer t' s after in
    if negb (is_due (src x) time && (0 <? room (net t) s)) then Done t else
    Tell (Fill time s (slots x))
      (if negb (serves s) && (left o =? step_cells s / 2) then Tell Forget go_on else go_on).

  Definition on_arrival s slot : program :=
    match sent (at_end t (peer s)) slot, seen t s slot with
    | Some h, false =>
        let x := at_end t s in
        let t := Build_tunnel (net t) (client t) (server t)
                   (fun s' n => same_end s slot s' n || seen t s' n) in
        let joins := (0 <? burst c) && (step x <? h_step h) in
        Tell (Take s slot) (Done (if joins then with_end t s (begin_step s (h_step h) x) else t))
    | _, _ => Done t
    end.

  Definition shaper (e : event) : program :=
    match e with
    | Wait d => Done (with_net t (wait d (net t)))
    | Window s n => Done (with_net t (set_room s n (net t)))
    | Send s size => Done (with_net t (emit s (Other size) (net t)))
    | Resend s slot =>
        match sent (at_end t s) slot, 0 <? room (net t) s with
        | Some h, true => Done (with_net t (emit_slot s (Again h) (net t)))
        | _, _ => Done t
        end
    | Arrive s slot => on_arrival s slot
    | Look s =>
        match grid_due (at_end t s) with
        | Some when => if when <=? time then offer t s (at_end t s) else Done t
        | None => Done t
        end
    | Slot s floor rest => on_slot s floor rest
    end.
End Shaper.

(* Flows belong to the filler. Which of those that are pending a slot serves is its own choice. *)
Record tenants := {
  connections : N;
  written : side -> N -> N -> N; (* end, flow, time: a mark *)
  favoured : side -> N -> N (* end, slot: a flow *)
}.

Record frame := { f_flow : N; f_from : N; f_to : N }.

Record streams := {
  filled : table N;
  frames : side -> N -> option frame;
  early : table (list frame); (* came before bytes that are still missing *)
  given : table N;
  moved : bool (* the client has sent or taken bytes since it last forgot *)
}.

Definition pending T z now s f :=
  let m := lookup 0 (filled z) s f in
  (if serves s then connected m else m) <? written T s f now.

(* Bytes are delivered as they come, in order. *)
Fixpoint deliver (fuel : nat) (m : N) (waiting : list frame) :=
  match fuel, partition (fun x => f_from x =? m) waiting with
  | S fuel, ((_ :: _) as next, later) => deliver fuel (fold_left N.max (map f_to next) m) later
  | _, _ => (m, waiting)
  end.

Definition moves s x z := moved z || negb (serves s) && (bytes_in (f_from x) <? bytes_in (f_to x)).

Definition fillers (c : schedule) (T : tenants) : filler handoff question streams := {|
  empty := Build_streams [] (fun _ _ => None) [] [] false;
  tell h z :=
    match h with
    | Fill now s slot =>
        match find (pending T z now s) (favoured T s slot :: count_to (connections T)) with
        | None => z
        | Some f =>
            let m := lookup 0 (filled z) s f in
            let x := Build_frame f (connected m) (fill (payload c) m (written T s f now)) in
            Build_streams (store (filled z) s f (f_to x))
              (fun s' n => if same_end s slot s' n then Some x else frames z s' n)
              (early z) (given z) (moves s x z)
        end
    | Take s slot =>
        match frames z (peer s) slot with
        | None => z
        | Some x =>
            let f := f_flow x in
            let waiting := filter (fun x => f_from x <? f_to x) (x :: lookup [] (early z) s f) in
            let '(m, later) := deliver (length waiting) (lookup 2 (given z) s f) waiting in
            Build_streams (filled z) (frames z) (store (early z) s f later) (store (given z) s f m)
              (moves s x z)
        end
    | Forget => Build_streams (filled z) (frames z) (early z) (given z) false
    end;
  answer '(Burst now s) z :=
    N.b2n (existsb (pending T z now s) (count_to (connections T)) || negb (serves s) && moved z)
|}.
