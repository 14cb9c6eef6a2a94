(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The shapers at both ends of a tunnel under exchanges (exchange.c and part.c). All is public. *)
From Pacer.model Require Export Slots.

Record class := { delay : N; cells : N; gap : N }.
Record timing := { request_cells : N; decide : N; default : class }.

Record schedule := {
  epoch : N;
  grid : N;
  idle_step : N;
  payload : N; (* stream bytes in a slot *)
  max_part : N;
  first : timing;
  usual : timing;
  classes : N -> option class
}.

(* Exchanges are numbered from 1 in each flow, and parts from 0 in each direction. *)
Definition timing_of c exchange := if exchange <=? 1 then first c else usual c.
Definition class_of c exchange id :=
  match classes c id with Some k => k | None => default (timing_of c exchange) end.

Inductive kind := Request | Reply | Continuation | Late | Close.

(* Slots count down within a part, so the last is 1. *)
Record header := { h_flow : N; h_part : N; h_slot : N; h_cells : N; h_kind : kind; h_more : bool }.

Record part := {
  p_kind : kind;
  p_start : N;
  p_cells : N;
  p_gap : N;
  p_class : option (N * N) (* the exchange, and the class that it was sized for *)
}.

Record sender := {
  next : option part;
  running : part;
  src : source;
  begun : N;
  acked : N;
  sent : N -> N -> option header
}.

Record receiver := { seen : N -> N -> option header; arrived : N; released : N; closing : bool }.

Inductive alarm := Off | Decide (t : N) | LookLate (t : N).

Record progress := {
  exchange : N;
  anchor : N;
  answering : bool; (* server: from a request's arrival to its reply's last slot *)
  turned : bool; (* the next release anchors a reply (server), or ends the exchange (client) *)
  watched : bool; (* looked at on the grid (client), or at each idle step (server) *)
  timer : alarm
}.

Record flow := { tx : sender; rx : receiver; go : progress }.

Definition new_flow := {|
  tx := {| next := None; running := Build_part Request 0 0 0 None; src := Build_source 0 0 0;
           begun := 0; acked := 0; sent := fun _ _ => None |};
  rx := {| seen := fun _ _ => None; arrived := 0; released := 0; closing := false |};
  go := Build_progress 0 0 false false false Off
|}.

Record clock := { grid_due : N; releasing : bool; idle_due : N }.

Record tunnel := { net : wire header; ticks : clock; opened : N; flows : table flow }.

Definition start c client_up server_up :=
  Build_tunnel silence (Build_clock client_up false (server_up + idle_step c)) 0 [].

Definition at_end t := lookup new_flow (flows t).
Definition time t := now (net t).
Definition with_flow t s f x := Build_tunnel (net t) (ticks t) (opened t) (store (flows t) s f x).
Definition with_net t w := Build_tunnel w (ticks t) (opened t) (flows t).
Definition with_ticks t k := Build_tunnel (net t) k (opened t) (flows t).

(* Each carries the time, since what an application has done depends on it. *)
Inductive handoff :=
| Fill (now : N) (s : side) (f part slot : N) (k : kind) (class : option (N * N))
| Take (s : side) (f part slot : N)
| Hold (s : side) (f part : N)
| Hand (now : N) (s : side) (f : N).

Inductive question :=
| Class (now f exchange : N)
| New (now f : N)
| Pending (now : N) (s : side) (f : N)
| Overdue (now f parts : N)
| Finished (f : N).

(*
 * What the adversary may do, in any order and as often as it likes. An event whose time has not
 * come does nothing. Host.v gives the order in which the engine takes them.
 *)
Inductive event :=
| Wait (d : N)
| Window (s : side) (cells : N)
| Send (s : side) (size : N) (* one of the transport's own packets *)
| Resend (s : side) (f part slot : N)
| Acked (s : side) (f : N) (* the oldest part that was not *)
| Arrive (s : side) (f part slot : N) (* any slot that the peer ever sent *)
| Complete (s : side) (f : N)
| Timer (f : N)
| Look (s : side) (f : N)
| Open
| Looked (s : side)
| Begin (s : side) (f : N)
| Slot (s : side) (f floor : N)
| Release (s : side) (f : N).

Definition parts_in_flight := 4.

(* Takes the place of any part that has not begun. *)
Definition queue p o := Build_sender (Some p) (running o) (src o) (begun o) (acked o) (sent o).

Definition begin p o :=
  Build_sender None p (Build_source (p_start p) (p_cells p) (p_gap p)) (begun o + 1) (acked o)
    (sent o).

Definition after_slot floor h o :=
  Build_sender (next o) (running o) (advance floor (src o)) (begun o) (acked o)
    (put2 (sent o) (h_part h) (h_slot h) (Some h)).

Definition look_by watched timer g :=
  Build_progress (exchange g) (anchor g) (answering g) (turned g) watched timer.

Definition closing_part now := Build_part Close now 1 0 None.

(* A part is whole when every slot of it has arrived, dummies too. Gives its last header. *)
Definition whole r :=
  match seen r (arrived r) 1 with
  | Some h =>
      if forallb (fun i => if seen r (arrived r) i then true else false) (count_to (h_cells h))
      then Some h else None
  | None => None
  end.

Section Shaper.
  Variable c : schedule.
  Variable t : tunnel.
  Notation program := (program handoff question tunnel).

  Definition request x :=
    let g := go x in
    let k := timing_of c (exchange g + 1) in
    Build_flow (queue (Build_part Request (time t) (request_cells k) (gap (default k)) None)
                  (tx x))
      (rx x)
      (Build_progress (exchange g + 1) (anchor g) (answering g) (turned g) false
         (timer g)).

  (* At each doubling of the time since the anchor, and then with the tunnel's idle steps. *)
  Definition look_later g :=
    let step := N.max (time t - anchor g) 1 in
    if step <? idle_step c then look_by (watched g) (LookLate (time t + step)) g
    else look_by true (timer g) g.

  (* Reads the class, for a part that begins as long after `decided` as a reply does. *)
  Definition answer_with kind decided f k (go_on : part -> program) : program :=
    Ask (Class (time t) f k) (fun id =>
    let class := class_of c k id in
    go_on (Build_part kind (decided + (delay class - decide (timing_of c k))) (cells class)
             (gap class) (Some (k, id)))).

  Definition on_timer f : program :=
    let x := at_end t Server f in
    let g := go x in
    let finish o g := Done (with_flow t Server f (Build_flow o (rx x) g)) in
    match timer g with
    | Off => Done t
    | Decide when =>
        if time t <? when then Done t else
        answer_with Reply when f (exchange g) (fun p =>
        finish (queue p (tx x)) (look_by (watched g) Off g))
    | LookLate when =>
        if time t <? when then Done t else
        let g := look_by (watched g) Off g in
        Check (Pending (time t) Server f) (fun pending =>
        if pending then answer_with Late (time t) f (exchange g) (fun p => finish (queue p (tx x)) g)
        else finish (tx x) (look_later g))
    end.

  Definition looking s :=
    (if serves s then idle_due (ticks t) else grid_due (ticks t)) <=? time t.

  Definition on_look s f : program :=
    let x := at_end t s f in
    let run p := Done (with_flow t s f
      (Build_flow (queue p (tx x)) (rx x) (look_by false (timer (go x)) (go x)))) in
    if negb (looking s && watched (go x)) then Done t else
    match s with
    | Client =>
        Check (Finished f) (fun finished =>
        if finished then run (closing_part (time t)) else
        Check (Pending (time t) s f) (fun pending =>
        if pending then Done (with_flow t s f (request x)) else Done t))
    | Server =>
        let k := default (usual c) in
        Check (Pending (time t) s f) (fun pending =>
        if negb pending then Done t else
        Check (Overdue (time t) f (begun (tx x))) (fun late =>
        if late then answer_with Late (time t) f (exchange (go x)) run
        else run (Build_part Late (time t) (cells k) (gap k) None)))
    end.

  Definition on_open : program :=
    let f := opened t + 1 in
    if negb (looking Client) then Done t else
    Check (New (time t) f) (fun waits =>
    if waits
    then Done (Build_tunnel (net t) (ticks t) f
                 (store (flows t) Client f (request (at_end t Client f))))
    else Done t).

  Definition holds s f := let r := rx (at_end t s f) in released r <? arrived r.

  (* The door has been read. If the client now releases, it leaves its application a whole step. *)
  Definition after_looking s :=
    let k := ticks t in
    match s with
    | Server => Build_clock (grid_due k) (releasing k) (time t + idle_step c)
    | Client =>
        let held := existsb (holds Client) (count_to (opened t)) in
        let rest := if held then grid c - epoch c else 0 in
        Build_clock (grid_after (grid c) (grid_due k) (time t + rest)) held (idle_due k)
    end.

  Definition on_slot s f floor : program :=
    let x := at_end t s f in
    let o := tx x in
    let p := running o in
    let send more (follow : sender -> sender) g :=
      let h := Build_header f (begun o - 1) (left (src o)) (p_cells p) (p_kind p) more in
      let x := Build_flow (follow (after_slot floor h o)) (rx x) g in
      Done (with_net (with_flow t s f x) (emit_slot s (Fresh h) (net t))) in
    let continue o :=
      let cells := N.min (2 * p_cells p) (max_part c) in
      queue (Build_part Continuation (due (src o)) cells (p_gap p) (p_class p)) o in
    if negb (is_due (src o) (time t) && (0 <? room (net t) s)) then Done t else
    Tell (Fill (time t) s f (begun o - 1) (left (src o)) (p_kind p) (p_class p)) (
    let g := go x in
    if 1 <? left (src o) then send false id g else
    let answered :=
      match p_kind p, timer g with Reply, Off => negb (turned g) | _, _ => false end in
    let g := Build_progress (exchange g) (anchor g) (answering g && negb answered)
               (turned g) (watched g) (timer g) in
    if answering g || closing (rx x) || match p_kind p with Close => true | _ => false end
    then send false id g else
    Check (Pending (time t) s f) (fun pending =>
    if negb pending then send false id (if serves s then look_later g else g) else
    if negb (serves s) then send true continue g else
    Check (Overdue (time t) f (begun o)) (fun late =>
    if late then answer_with Late (time t) f (exchange g) (fun p => send false (queue p) g)
    else send false continue g))).

  Definition on_arrival s f part slot : program :=
    let x := at_end t s f in
    let r := rx x in
    match sent (tx (at_end t (peer s) f)) part slot with
    | None => Done t
    | Some h =>
        let r := Build_receiver (put2 (seen r) part slot (Some h)) (arrived r) (released r)
                   (closing r) in
        Tell (Take s f part slot) (Done (with_flow t s f (Build_flow (tx x) r (go x))))
    end.

  Definition on_complete s f : program :=
    let x := at_end t s f in
    let r := rx x in
    let g := go x in
    let turn k answering turned watched timer :=
      Build_progress k (anchor g) answering turned watched timer in
    match (if closing r then None else whole r) with
    | None => Done t
    | Some {| h_kind := Close |} =>
        Done (with_flow t s f (Build_flow
          (if serves s then queue (closing_part (time t)) (tx x) else tx x)
          (Build_receiver (seen r) (arrived r) (released r) true)
          (turn (exchange g) (answering g) false false Off)))
    | Some {| h_kind := kind; h_more := more |} =>
        let g :=
          match s with
          | Client =>
              let opens := match kind with Reply => true | _ => false end in
              turn (exchange g) (answering g) (turned g || opens) (watched g) (timer g)
          | Server =>
              let k := match kind with Request => exchange g + 1 | _ => exchange g end in
              if more then turn k (answering g) (turned g) (watched g) (timer g)
              else turn k true true false Off
          end in
        Tell (Hold s f (arrived r)) (Done (with_flow t s f
          (Build_flow (tx x) (Build_receiver (seen r) (arrived r + 1) (released r) false) g)))
    end.

  Definition on_release s f : program :=
    let x := at_end t s f in
    let r := rx x in
    let g := go x in
    let turn anchor := Build_progress (exchange g) anchor (answering g) false in
    if negb (holds s f && (serves s || releasing (ticks t))) then Done t else
    Tell (Hand (time t) s f) (Done (with_flow t s f (Build_flow (tx x)
      (Build_receiver (seen r) (arrived r) (arrived r) (closing r))
      (if negb (turned g) then g
       else if serves s
       then turn (time t) (watched g) (Decide (time t + decide (timing_of c (exchange g))))
       else turn (anchor g) true (timer g))))).

  Definition with_sender s f o :=
    with_flow t s f (Build_flow o (rx (at_end t s f)) (go (at_end t s f))).

  Definition shaper (e : event) : program :=
    match e with
    | Wait d =>
        let k := Build_clock (grid_due (ticks t)) false (idle_due (ticks t)) in
        Done (with_ticks (with_net t (wait d (net t))) k)
    | Window s n => Done (with_net t (set_room s n (net t)))
    | Send s size => Done (with_net t (emit s (Other size) (net t)))
    | Resend s f part slot =>
        match sent (tx (at_end t s f)) part slot, 0 <? room (net t) s with
        | Some h, true => Done (with_net t (emit_slot s (Again h) (net t)))
        | _, _ => Done t
        end
    | Acked s f =>
        let o := tx (at_end t s f) in
        Done (with_sender s f
                (Build_sender (next o) (running o) (src o) (begun o) (acked o + 1) (sent o)))
    | Arrive s f part slot => on_arrival s f part slot
    | Complete s f => on_complete s f
    | Timer f => on_timer f
    | Look s f => on_look s f
    | Open => on_open
    | Looked s => Done (if looking s then with_ticks t (after_looking s) else t)
    | Begin s f =>
        let o := tx (at_end t s f) in
        match next o with
        | Some p =>
            if (left (src o) =? 0) && (begun o <? acked o + parts_in_flight)
            then Done (with_sender s f (begin p o)) else Done t
        | None => Done t
        end
    | Slot s f floor => on_slot s f floor
    | Release s f => on_release s f
    end.
End Shaper.
